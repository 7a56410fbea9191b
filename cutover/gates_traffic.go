package cutover

import (
	"fmt"
	"strconv"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/tenants"
)

// These gates rest on what live traffic has shown.

func (in *gateInputs) overrideCommand(t *overview.Tenant, name string) string {
	to := tenants.SwitchRead
	if t.Rung >= tenants.RungSwitchRead {
		to = tenants.StopWrite
	}
	return suggest.Advance.For(in.Config, t.Names, "--to "+string(to), "--override "+name, "--reason TEXT")
}

var servableGate = gate{
	name: tenants.GateServable,
	open: func(_ *gateInputs, t *overview.Tenant) bool { return t.Evidence.Unservable.Seq == 0 },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		figure := "no such request seen"
		if seen := t.Evidence.Unservable; seen.Seq != 0 {
			figure = "a request was seen that the layout cannot serve: " + strconv.Quote(string(seen.What))
		}
		rollback := suggest.Rollback.For(in.Config, t.Names, "--to replicate")
		return figure, "none", "change the request, then count afresh with " + rollback
	},
}

// evidenceGate keeps the other gates from opening for want of a finding that a proxy could not publish.
var evidenceGate = gate{
	name: tenants.GateEvidence,
	open: func(in *gateInputs, _ *overview.Tenant) bool { return len(in.unreported()) == 0 },
	words: func(in *gateInputs, _ *overview.Tenant) (string, string, string) {
		ids, figure := in.unreported(), "all published"
		if len(ids) > 0 {
			figure = "not published by " + text.Some(ids)
		}
		return figure, "every proxy's findings",
			"see their logs; for those that you know to be dead, " + suggest.Evict.For(in.Config, ids)
	},
}

func (in *gateInputs) unreported() (ids []string) {
	for _, m := range in.Members {
		if m.Unreported {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

var stuckGate = gate{
	name: tenants.GateStuck,
	open: func(_ *gateInputs, t *overview.Tenant) bool { return len(t.Evidence.Stuck) == 0 },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		figure := "no such row seen"
		if rows := t.Evidence.Stuck; len(rows) > 0 {
			figure = fmt.Sprintf("row %q cannot be copied to the target: %q", string(rows[0].Key), string(rows[0].Why))
		}
		return figure, "none", "mend or delete the row through the proxy, then " + suggest.Verify.For(in.Config, t.Names)
	},
}

func soak(since func(*overview.Tenant) time.Time, needed func(*gateInputs) time.Duration) gate {
	return gate{
		name: tenants.GateSoak,
		open: func(in *gateInputs, t *overview.Tenant) bool {
			return needed(in) == 0 || in.Now.Sub(since(t)) >= needed(in)
		},
		words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
			soaked := max(0, in.Now.Sub(since(t)))
			left := (needed(in) - soaked + time.Second).Truncate(time.Second)
			figure := fmt.Sprintf("%v in %s", soaked.Truncate(time.Second), t.Stage())
			if t.Rung >= tenants.RungSwitchRead && t.SoakSeq > t.SwitchSeq {
				figure += " since it last lost its proof"
			}
			return figure, needed(in).String(), fmt.Sprintf("wait %v, or %s", left, in.overrideCommand(t, GateSoak))
		},
	}
}

var (
	soakGate = soak(
		func(t *overview.Tenant) time.Time { return t.VerifyAt },
		func(in *gateInputs) time.Duration { return in.Config.Gates.Soak },
	)

	finalSoakGate = soak(
		func(t *overview.Tenant) time.Time { return t.SoakAt },
		func(in *gateInputs) time.Duration { return in.Config.Gates.FinalSoak },
	)
)

// matchRate is open for a tenant with no read to judge, whose only evidence is then the sweep.
func matchRate(countErrors bool) gate {
	rate := func(t *overview.Tenant) (_ float64, known bool) {
		counts := t.Evidence.Counts
		if !countErrors {
			counts.Errors = 0
		}
		return counts.MatchRate(), counts.Compared()+counts.Errors > 0
	}
	return gate{
		name: tenants.GateMatchRate,
		open: func(in *gateInputs, t *overview.Tenant) bool {
			matching, known := rate(t)
			return !known || matching >= in.Config.Gates.MinMatchRate
		},
		words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
			c, figure := t.Evidence.Counts, "no read compared"
			if matching, _ := rate(t); c.Compared() > 0 {
				figure = fmt.Sprintf("%s (%d compared, %d mismatched, %d errors)",
					overview.Percent(matching), c.Compared(), c.Mismatched(), c.Errors)
			} else if c.Errors > 0 {
				figure += ", and " + text.Count(c.Errors, "error")
			}
			return figure, overview.Percent(in.Config.Gates.MinMatchRate),
				"find the cause, then " + suggest.Verify.For(in.Config, t.Names) + "; or " + in.overrideCommand(t, GateMatchRate)
		},
	}
}

var (
	matchRateGate = matchRate(true)
	// mismatchGate keeps a writer outside the proxy that shadow reads have caught since the last
	// sweep from passing the point of no return. A passing error at switch-read says nothing of that.
	mismatchGate = matchRate(false)
)

var latencyGate = gate{
	name: tenants.GateLatency,
	open: func(_ *gateInputs, t *overview.Tenant) bool { return !t.Latency.Slow },
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		l, limit := t.Latency, in.Config.Gates.MaxLatencyRatio
		figure := text.Count(l.Reads, "read") + " timed"
		if l.Ratio() > 0 {
			const precision = 10 * time.Microsecond
			reads := ""
			if l.Together {
				reads = fmt.Sprintf(", over %d reads of quiet tenants together", l.Reads)
			} else if !l.Slow && l.Ratio() > limit {
				reads = fmt.Sprintf(", but over only %d reads", l.Reads)
			}
			figure = fmt.Sprintf("%.2fx (p%.0f %v on the target, %v on the source%s)",
				l.Ratio(), 100*l.Quantile, l.Target.Round(precision), l.Source.Round(precision), reads)
		}
		return figure, fmt.Sprintf("at most %gx", limit), "add nodes to the target, or " + in.overrideCommand(t, GateLatency)
	},
}

package cutover

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

// These gates rest on what live traffic has shown.

func override(s *subject, name string) string {
	to := tenants.SwitchRead
	if s.Rung >= tenants.RungSwitchRead {
		to = tenants.StopWrite
	}
	return text.Command("advance", s.names, "--to "+string(to), "--override "+name, "--reason TEXT")
}

var servableGate = gate{
	name: "servable",
	open: func(_ *facts, s *subject) bool { return s.evidence.Unservable.Seq == 0 },
	words: func(_ *facts, s *subject) (string, string, string) {
		figure := "no such request seen"
		if seen := s.evidence.Unservable; seen.Seq != 0 {
			figure = "a request was seen that the layout cannot serve: " + strconv.Quote(string(seen.What))
		}
		return figure, "none", "change the request, then count afresh with " + text.Command("rollback", s.names, "--to replicate")
	},
}

// evidenceGate keeps the other gates from opening for want of a finding that a proxy could not publish.
var evidenceGate = gate{
	name: "evidence",
	open: func(f *facts, _ *subject) bool { return len(f.unreported()) == 0 },
	words: func(f *facts, _ *subject) (string, string, string) {
		ids, figure := f.unreported(), "all published"
		if len(ids) > 0 {
			figure = "not published by " + text.Some(ids)
		}
		return figure, "every proxy's findings",
			"see their logs; for those that you know to be dead, " + text.Command("members evict", ids)
	},
}

func (f *facts) unreported() (ids []string) {
	for _, m := range f.members {
		if m.Unreported {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

var stuckGate = gate{
	name: "stuck",
	open: func(_ *facts, s *subject) bool { return len(s.evidence.Stuck) == 0 },
	words: func(_ *facts, s *subject) (string, string, string) {
		figure := "no such row seen"
		if rows := s.evidence.Stuck; len(rows) > 0 {
			figure = fmt.Sprintf("row %q cannot be copied to the target: %q", string(rows[0].Key), string(rows[0].Why))
		}
		return figure, "none", "mend or delete the row through the proxy, then " + text.Command("verify", s.names)
	},
}

func soak(since func(*subject) time.Time, needed func(*facts) time.Duration) gate {
	return gate{
		name: GateSoak,
		open: func(f *facts, s *subject) bool { return needed(f) == 0 || f.now.Sub(since(s)) >= needed(f) },
		words: func(f *facts, s *subject) (string, string, string) {
			soaked := max(0, f.now.Sub(since(s)))
			left := (needed(f) - soaked + time.Second).Truncate(time.Second)
			figure := fmt.Sprintf("%v in %s", soaked.Truncate(time.Second), s.Stage())
			if s.Rung >= tenants.RungSwitchRead && s.SoakSeq > s.SwitchSeq {
				figure += " since it last lost its proof"
			}
			return figure, needed(f).String(), fmt.Sprintf("wait %v, or %s", left, override(s, GateSoak))
		},
	}
}

var (
	soakGate = soak(func(s *subject) time.Time { return s.VerifyAt }, func(f *facts) time.Duration { return f.cfg.Gates.Soak })

	finalSoakGate = soak(func(s *subject) time.Time { return s.SoakAt }, func(f *facts) time.Duration { return f.cfg.Gates.FinalSoak })
)

// percent rounds down, so that only a perfect rate shows as 100%.
func percent(rate float64) string {
	return strconv.FormatFloat(math.Floor(rate*1e6+1e-6)/1e4, 'f', -1, 64) + "%"
}

func matchRate(countErrors bool) gate {
	rate := func(s *subject) float64 {
		counts := s.evidence.Counts
		if !countErrors {
			counts.Errors = 0
		}
		return counts.MatchRate()
	}
	return gate{
		name: GateMatchRate,
		open: func(f *facts, s *subject) bool { return rate(s) >= f.cfg.Gates.MinMatchRate },
		words: func(f *facts, s *subject) (string, string, string) {
			c := s.evidence.Counts
			return fmt.Sprintf("%s (%d compared, %d mismatched, %d errors)", percent(rate(s)), c.Compared(), c.Mismatched(), c.Errors),
				percent(f.cfg.Gates.MinMatchRate),
				"find the cause, then " + text.Command("verify", s.names) + "; or " + override(s, GateMatchRate)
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
	name: GateLatency,
	open: func(f *facts, s *subject) bool { return s.evidence.LatencyRatio() <= f.cfg.Gates.MaxLatencyRatio },
	words: func(f *facts, s *subject) (string, string, string) {
		c := s.evidence.Counts
		figure := fmt.Sprintf("%d reads timed", c.Target.Count())
		if ratio, q := c.LatencyRatio(), c.LatencyQuantile(); ratio > 0 {
			const precision = 10 * time.Microsecond
			figure = fmt.Sprintf("%.2fx (p%.0f %v on the target, %v on the source)", ratio, 100*q, c.Target.Quantile(q).Round(precision), c.Source.Quantile(q).Round(precision))
		}
		return figure, fmt.Sprintf("at most %gx", f.cfg.Gates.MaxLatencyRatio), "add nodes to the target, or " + override(s, GateLatency)
	},
}

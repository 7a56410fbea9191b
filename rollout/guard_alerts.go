package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// The topics of the problems of which there is one at a time.
const (
	topicBlind   = "guard-blind"
	topicStopped = "guard-stopped"
	topicHalted  = "rollout-halted"
)

// adoptWithin is how old a rollback may be for a guard that starts to resolve it, if it was released meanwhile.
const adoptWithin = 24 * time.Hour

func topicOf(kind string, names []string) string {
	return fmt.Sprintf("%s-%016x", kind, xxhash.Sum64String(fmt.Sprintf("%q", names)))
}

// rolledBack is the problem of the tenants that an entry of the log took to verify. It is over once a person has
// decided about each of them.
func rolledBack(seq int64, names []string) problem {
	return problem{topic: fmt.Sprintf("rolled-back-%d", seq), over: func(state *log.State) bool {
		return state.Seq >= seq && !slices.ContainsFunc(names, func(name string) bool {
			s := state.Of(name)
			return s.StoppedByGuard() && s.MoveSeq == seq
		})
	}}
}

// notRolledBack is the problem of tenants that the guard could not roll back. It is over once none needs that.
func notRolledBack(names []string) problem {
	return problem{topic: topicOf("rollback-failed", names), over: func(state *log.State) bool {
		return !slices.ContainsFunc(names, func(name string) bool {
			return state.Rung(name) == tenants.RungSwitchRead || state.Rung(name) == tenants.RungStrict
		})
	}}
}

// failedOver is the problem of the sweeps that a failover voided. It is over once they have been made again.
func failedOver(seq int64) problem {
	return problem{topic: fmt.Sprintf("failover-%d", seq), over: func(state *log.State) bool {
		for _, s := range state.All() {
			if s.SchemaChanged && s.VoidSeq >= seq {
				return false
			}
		}
		return true
	}}
}

// warn logs a problem, and raises it.
func (g *guard) warn(ctx context.Context, p problem, summary string, details map[string]string) {
	g.cfg.Logger.ErrorContext(ctx, summary)
	p.summary = summary
	p.details = details
	if !g.opts.DryRun {
		g.incidents.raise(ctx, p)
	}
}

// adoptProblems takes on what an earlier guard may have raised. Without the history it only resolves less.
func (g *guard) adoptProblems(ctx context.Context, state *log.State) {
	g.incidents.adopt(problem{topic: topicBlind})
	g.incidents.adopt(problem{topic: topicStopped})
	if state.FailoverSeq > 0 && g.cfg.Now().Sub(state.FailoverAt) < adoptWithin {
		g.incidents.adopt(failedOver(state.FailoverSeq))
	}
	if state.RollbackSeq == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, g.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	entries, _ := g.control.History(ctx)
	for _, e := range entries {
		byGuard := e.Rollback && e.To == tenants.RungVerify && strings.HasPrefix(e.Reason, log.GuardNote)
		if byGuard && g.cfg.Now().Sub(e.Time) < adoptWithin {
			g.incidents.adopt(rolledBack(e.Seq, e.Tenants))
		}
	}
}

// adoptRollbacks takes on the rollbacks that await a decision, as the guard that made one may be gone by then.
func (g *guard) adoptRollbacks(state *log.State) {
	byEntry := map[int64][]string{}
	for name, s := range state.All() {
		if s.StoppedByGuard() && s.Rung == tenants.RungVerify {
			byEntry[s.MoveSeq] = append(byEntry[s.MoveSeq], name)
		}
	}
	for seq, names := range byEntry {
		g.incidents.adopt(rolledBack(seq, names))
	}
}

// sawAll follows each look that succeeded: it resolves what is over, and shows that the guard is alive.
func (g *guard) sawAll(ctx context.Context, state *log.State, watched int) {
	if g.opts.DryRun {
		return
	}
	if g.beatAt.IsZero() {
		g.adoptProblems(ctx, state)
	}
	if state.RollbackSeq != g.adopted {
		g.adopted = state.RollbackSeq
		g.adoptRollbacks(state)
	}
	g.incidents.end(ctx, topicBlind)
	g.incidents.end(ctx, topicStopped)
	g.incidents.review(ctx, state)

	tag := metrics.Tag{Key: metrics.TagMigration, Value: g.cfg.Name}
	g.cfg.Metrics.Gauge(metrics.GuardHeartbeat, 1, tag)
	g.cfg.Metrics.Gauge(metrics.GuardWatched, float64(watched), tag, metrics.Tag{Key: metrics.TagMember, Value: g.id})
	if timing := g.cfg.LiveTiming(); time.Since(g.beatAt) >= interval.Renewal(timing) {
		g.beatAt = time.Now()
		beat := control.GuardBeat{ID: g.id, Tenants: g.opts.Tenants, Began: g.began}
		g.running.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, interval.PublishTimeout(timing))
			defer cancel()
			_ = g.control.PublishGuard(ctx, beat) // the next one stands in
		})
	}
}

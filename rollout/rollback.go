package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/outlast"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// start rolls back those of names that have no rollback under way, in a goroutine of their own. If
// it fails they stay condemned, and the next look starts another.
func (g *guard) start(ctx context.Context, state *log.State, cause Cause, names []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	names = slices.DeleteFunc(names, func(name string) bool { return g.busy[name] })
	if len(names) == 0 {
		return
	}
	slices.Sort(names)
	rb := Rollback{Tenants: names, Cause: cause, Reason: state.Of(names[0]).Note}
	if cause != Unfinished {
		rb.Reason = log.GuardNote + g.tracks[names[0]].verdict.figure
		if len(names) > 1 {
			rb.Reason += fmt.Sprintf(" (%s, and likewise %d more)", text.Show(names[0]), len(names)-1)
		}
	}
	for _, name := range names {
		g.busy[name] = true
		if g.opts.DryRun {
			delete(g.tracks, name) // it is judged afresh
		}
	}
	g.running.Go(func() {
		g.rollBack(ctx, rb)
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, name := range names {
			delete(g.busy, name)
		}
		g.lastBusy = time.Now()
	})
}

func (g *guard) rollBack(ctx context.Context, rb Rollback) {
	if g.opts.DryRun {
		g.report(rb)
		_ = bt.Sleep(ctx, g.cfg.Guard.Window) // one report a window is enough
		return
	}
	who := text.Some(rb.Tenants)
	g.cfg.Logger.WarnContext(ctx, "rolling back", "tenants", who, "reason", rb.Reason)
	moving, cancel := outlast.By(ctx, graceAfterInterrupt)
	defer cancel()
	details := map[string]string{
		"tenants": who, "cause": string(rb.Cause), "next": suggest.Status.For(g.cfg, rb.Tenants),
	}
	_, err := g.driver.Rollback(moving, cutover.Move{Tenants: rb.Tenants, To: tenants.Verify, Reason: rb.Reason})
	if err != nil {
		summary := fmt.Sprintf("the guard could not roll %s back (%s): %v", who, rb.Reason, err)
		g.warn(ctx, notRolledBack(rb.Tenants), summary, details)
		_ = bt.Sleep(ctx, interval.Look(g.cfg.LiveTiming())) // before the next attempt
		return
	}
	done := problem{topic: topicOf("rolled-back", rb.Tenants)}
	if state, err := g.lastLook(ctx); err == nil {
		done = rolledBack(state.Of(rb.Tenants[0]).MoveSeq, rb.Tenants)
	}
	done.summary = fmt.Sprintf("%s rolled back to verify; %s", who, rb.Reason)
	done.details = details
	g.incidents.raise(ctx, done)
	g.cfg.Metrics.Count(metrics.GuardRollbacks, int64(len(rb.Tenants)),
		metrics.Tag{Key: metrics.TagMigration, Value: g.cfg.Name}, metrics.Tag{Key: metrics.TagKind, Value: string(rb.Cause)})
	g.report(rb)
}

func (g *guard) report(rb Rollback) {
	rb.Time = g.cfg.Now()
	if g.opts.OnRollback != nil {
		g.reporting <- struct{}{}
		defer func() { <-g.reporting }()
		g.opts.OnRollback(rb)
	}
}

// awaitCalm returns when the guard has had nothing to roll back for a while, or after a few leases.
func (g *guard) awaitCalm(ctx context.Context) {
	timing := g.cfg.LiveTiming()
	for limit := time.Now().Add(4 * timing.Lease); time.Now().Before(limit); {
		g.mu.Lock()
		calm := len(g.busy) == 0 && time.Since(g.lastBusy) >= interval.Calm(timing)
		g.mu.Unlock()
		if calm || bt.Sleep(ctx, timing.Poll) != nil {
			return
		}
	}
}

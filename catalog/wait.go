package catalog

import (
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// Goal is what [Wait] waits for.
type Goal struct {
	stage     tenants.Stage
	kind      jobs.Kind
	finalSoak bool
}

// AtStage is the goal of being at a stage or past it.
func AtStage(stage tenants.Stage) Goal { return Goal{stage: stage} }

// Backfilled is the goal of a complete backfill.
func Backfilled() Goal { return Goal{kind: jobs.Backfill} }

// Proven is the goal of a proof by the latest sweep.
func Proven() Goal { return Goal{kind: jobs.Sweep} }

// PastFinalSoak is the goal of having soaked at switch-read until a sweep can count for stop-write.
func PastFinalSoak() Goal { return Goal{finalSoak: true} }

// String describes tenants that have reached the goal.
func (g Goal) String() string {
	switch {
	case g.finalSoak:
		return "past the final soak"
	case g.kind == jobs.Backfill:
		return "backfilled"
	case g.kind == jobs.Sweep:
		return "proven"
	}
	return "at " + string(g.stage) + " or later"
}

// Wait returns when the named tenants have reached a goal, or ctx ends. A job may run anywhere, and
// need not have started yet.
//
// It gives up with a [*tenants.Refusal] if a tenant is skipped or rolled back, with
// [verify.ErrDifferences] if the sweep has ended without a proof, and with another error if the job
// has failed or has had no worker for longer than maxStopped.
func Wait(ctx context.Context, cfg config.Config, names []string, goal Goal, maxStopped time.Duration) error {
	cfg, err := cfg.Resolved()
	if err != nil {
		return err
	}
	if goal.kind == "" && !goal.finalSoak {
		if _, err := tenants.ParseStage(string(goal.stage)); err != nil {
			return badRequest{err}
		}
	}
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil {
		return err
	}
	names, err = checked(resolver, names)
	if err != nil {
		return err
	}
	c, state, err := open(ctx, cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	w := waiter{cfg: c.Config(), control: c, goal: goal, maxStopped: maxStopped, since: state.Seq}
	return w.run(ctx, names)
}

// waiter is one call of [Wait].
type waiter struct {
	cfg        config.Config
	control    *control.Control
	goal       Goal
	maxStopped time.Duration
	since      int64 // the log's last entry when the wait began
}

func (w *waiter) run(ctx context.Context, names []string) error {
	var logged time.Time
	lastLeft := names
	for {
		left, err := w.left(ctx, names)
		switch {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("not yet %s: %s: %w", w.goal, text.Some(lastLeft), err)
		case err != nil || len(left) == 0:
			return err
		}
		lastLeft = left
		if time.Since(logged) >= w.cfg.LiveTiming().Lease {
			logged = time.Now()
			w.cfg.Logger.InfoContext(ctx, "waiting", "until", w.goal.String(), "tenants", text.Some(left))
		}
		_ = bt.Sleep(ctx, interval.Look(w.cfg.LiveTiming())) // the next look reports it
	}
}

// left returns the tenants that are still to be waited for, or why waiting is of no use.
func (w *waiter) left(ctx context.Context, names []string) (left []string, err error) {
	var all []job.Status
	if w.goal.kind != "" {
		all, err = job.List(ctx, w.control)
		if err != nil {
			return nil, err
		}
	}
	state, err := w.control.State(ctx) // after the jobs, so that it holds the proof of each that has ended
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		s := state.Of(name)
		latest := w.latestJob(all, name, s)
		if w.reached(s, latest) {
			continue
		}
		if err := w.hopeless(name, s, latest); err != nil {
			return nil, err
		}
		left = append(left, name)
	}
	return left, nil
}

// latestJob returns the newest job that can count for a tenant where it stands, or the zero Status.
func (w *waiter) latestJob(all []job.Status, name string, s log.Standing) job.Status {
	for _, j := range all {
		covers := job.Covers(j.Tenants, j.Under, name, s)
		current := j.State == job.Starting || j.Under > max(s.ReplicateSeq, s.VerifySeq, s.SwitchSeq)
		if j.Kind == w.goal.kind && j.Mode == "" && j.State != job.Void && covers && current {
			return j
		}
	}
	return job.Status{}
}

func (w *waiter) reached(s log.Standing, latest job.Status) bool {
	if w.goal.finalSoak {
		soaked := w.cfg.Now().Sub(s.SoakAt) >= w.cfg.Gates.FinalSoak
		return s.Rung > tenants.RungSwitchRead || (s.Rung == tenants.RungSwitchRead && soaked)
	}
	switch w.goal.kind {
	case jobs.Backfill:
		return s.Backfilled
	case jobs.Sweep: // an older proof does not hide a sweep that is under way, or has failed
		proven := s.Swept && (s.SweptAtSwitch || s.Rung < tenants.RungSwitchRead)
		return proven && (latest.ID == "" || latest.State == job.Done)
	default:
		return s.Rung >= w.goal.stage.Rung()
	}
}

// hopeless returns why a tenant will not reach the goal unless somebody steps in, or nil.
func (w *waiter) hopeless(name string, s log.Standing, latest job.Status) error {
	refuse := func(reason string) error {
		names := []string{name}
		return &tenants.Refusal{
			Gate: tenants.GateStage, Tenants: names, Reason: reason, Next: suggest.History.For(w.cfg, names),
		}
	}
	silence := w.cfg.Now().Sub(latest.Heartbeat)
	switch {
	case s.Skipped:
		return refuse("it has been skipped, and will not be migrated")
	case s.RolledBack && s.MoveSeq > w.since:
		return refuse(fmt.Sprintf("it was rolled back to %s during the wait", s.Stage()))
	case latest.State == job.Failed:
		return fmt.Errorf("the %s of %s has ended, and %w (%d); `%s` lists them",
			w.goal.kind, text.Show(name), jobs.ErrFailedKeys, latest.Failed, suggest.Status.Line(w.cfg))
	case latest.State == job.Done && w.goal.kind == jobs.Sweep:
		return fmt.Errorf("the sweep has ended, and %s is not proven: %w", text.Show(name), verify.ErrDifferences)
	case latest.State == job.Stopped && silence > w.maxStopped:
		return fmt.Errorf("the %s of %s is unfinished, and has had no worker for %v; its own command resumes it",
			w.goal.kind, text.Show(name), silence.Round(time.Second))
	}
	return nil
}

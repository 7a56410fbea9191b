// Package rollout takes waves of tenants through a migration, and guards those that read from the
// target.
//
// A rollout keeps no state of its own. Each step is a pure function of the configuration, the stored
// list of tenants and the log, and each move passes the same gates as one made by hand. So it can be
// killed at any moment and run again, and operators can hold, release or move tenants beside it.
//
// docs/rollout.md has the details.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// Options configure [Run]. All are optional.
type Options struct {
	// Confirm, if it is the migration's name, takes the waves on to stop-write, which cannot be undone.
	Confirm string
	// DryRun only reports the waves and the next step.
	DryRun bool
	// Workers and Rate apply to each backfill and sweep.
	Workers int
	Rate    jobs.Rate

	// OnStep is called as each step begins, and OnProgress about once a poll during a backfill or a
	// sweep. They are not called concurrently, and must not block.
	OnStep     func(Step)
	OnProgress func(Step, jobs.Progress)
	// OnRollback and Alert are as in [GuardOptions]. Alert is also told when the rollout halts.
	OnRollback func(Rollback)
	Alert      func(context.Context, Alert) error
}

// Report is where a rollout stands.
type Report struct {
	// Goal is switch-read, or stop-write if that was confirmed.
	Goal  tenants.Stage
	Waves []WaveReport
	// Unassigned lists the known tenants that no wave selects.
	Unassigned []string
	// Next is the step that comes next, or nil if none is left.
	Next *Step
}

// WaveReport is where one wave stands.
type WaveReport struct {
	Name string
	// Tenants are in the order in which they move, and Bytes is their estimated size.
	Tenants []string
	Bytes   int64
	// Slice is the most tenants that move together.
	Slice int
	// Done counts the tenants that have reached the goal.
	Done int
	// Parked lists those that are passed by, as they are held, rolled back or skipped.
	Parked []string
	// Rest means that the wave ends by taking [tenants.Everyone], which is now at the stage Everyone.
	Rest     bool
	Everyone tenants.Stage
}

// Run takes the waves of cfg.Rollout to switch-read, and then, if confirmed, to stop-write, with a
// [Guard] beside it. The report says how far it came, also after an error.
//
// It halts at the first wave that fails: with a [*tenants.Refusal] if a gate stays shut or the guard
// rolls a tenant back, and otherwise with the error of the job. It rides out transient errors for as
// long as timing.max_stale. After a guard's rollback every later call is refused too, until each of
// those tenants has been released, held or moved.
func Run(ctx context.Context, cfg config.Config, opts Options) (Report, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return Report{}, err
	}
	r := &runner{opts: opts, goal: tenants.SwitchRead}
	r.specs, err = declared(cfg)
	if err != nil {
		return Report{}, err
	}
	if opts.Confirm != "" {
		r.goal = tenants.StopWrite
		if opts.Confirm != cfg.Name {
			return Report{}, &tenants.Refusal{
				Gate:   tenants.GateConfirm,
				Reason: fmt.Sprintf("the confirmation is %s, needs the migration's name", text.Show(opts.Confirm)),
				Next:   suggest.Rollout.Line(cfg, "--confirm", text.Arg(cfg.Name)),
			}
		}
	}
	r.session, err = open(ctx, cfg, opts.Alert)
	if err != nil {
		return Report{}, err
	}
	defer r.close()
	if err := r.driver.MayStepUp(); err != nil {
		return Report{}, err
	}
	if err := r.load(ctx); err != nil {
		return Report{}, err
	}
	if opts.DryRun {
		err = guardsVerdict(r.cfg, r.state)
	} else {
		err = r.guarded(ctx)
	}
	return r.report(), err
}

// load reads the log and the roster. One that it had to discover is stored, so that the waves stay
// the same however the tenants grow.
func (r *runner) load(ctx context.Context) (err error) {
	r.state, err = r.control.State(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(r.specs, func(w config.Wave) bool { return len(w.Tenants) == 0 }) {
		r.known, err = roster.Load(ctx, r.control)
		return err
	}
	stored := false
	r.known, stored, err = roster.LoadOrDiscover(ctx, r.control)
	if err != nil || stored || r.opts.DryRun || len(r.known.Tenants) == 0 {
		return err
	}
	r.cfg.Logger.InfoContext(ctx, "storing the tenants", "count", len(r.known.Tenants), "from", r.known.Method)
	return roster.Save(ctx, r.control, r.known)
}

func (r *runner) report() Report {
	waves, left := assign(r.cfg, r.specs, r.known, r.state)
	report := Report{Goal: r.goal, Unassigned: left}
	for _, w := range waves {
		todo, parked := w.sort(r.state, r.goal.Rung())
		out := WaveReport{
			Name: w.Name, Tenants: w.members, Bytes: w.bytes, Slice: w.slice,
			Done: len(w.members) - len(todo) - len(parked), Parked: parked, Rest: w.Rest,
		}
		if everyone := r.state.Of(tenants.Everyone); w.Rest {
			out.Everyone = everyone.Stage()
			if everyone.Parked() && everyone.Rung < r.goal.Rung() {
				out.Parked = append(out.Parked, tenants.Everyone)
			}
		}
		report.Waves = append(report.Waves, out)
	}
	if step, ok := nextStep(r.cfg, waves, r.state, r.goal, r.cfg.Now()); ok {
		report.Next = &step
	}
	return report
}

// guarded drives the waves with a guard beside them. A rollback by any guard stops the step in hand.
func (r *runner) guarded(ctx context.Context) error {
	work, halt := context.WithCancelCause(ctx)
	defer halt(nil)
	watching, stop := context.WithCancel(ctx)
	defer stop()
	g := newGuard(r.session, GuardOptions{OnRollback: r.opts.OnRollback})
	g.onState = func(state *log.State) {
		if work.Err() == nil {
			if err := guardsVerdict(r.cfg, state); err != nil {
				halt(err)
			}
		}
	}
	guardDone := make(chan struct{})
	go func() {
		defer close(guardDone)
		if err := g.run(watching); err != nil && watching.Err() == nil {
			halt(fmt.Errorf("the guard failed: %w", err))
		}
	}()

	err := r.drive(work)
	if err != nil && work.Err() != nil && ctx.Err() == nil {
		err = context.Cause(work)
	}
	if err != nil && ctx.Err() == nil {
		err = r.halted(ctx, err)
		g.awaitCalm(watching) // what harmed one tenant may be harming the others
	}
	stop()
	<-guardDone
	if state, stateErr := r.lastLook(ctx); stateErr == nil {
		r.state = state
	}
	if err == nil {
		if err := guardsVerdict(r.cfg, r.state); err != nil {
			return r.halted(ctx, err)
		}
	}
	return err
}

// halted raises the alarm, and returns err with the wave's name.
func (r *runner) halted(ctx context.Context, err error) error {
	if r.step.Wave != "" {
		err = fmt.Errorf("wave %s: %w", text.Show(r.step.Wave), err)
	}
	err = fmt.Errorf("the rollout halted: %w", err)
	if !errors.Is(err, config.ErrInvalid) {
		r.raise(ctx, "rollout", err.Error(), map[string]string{
			"wave": r.step.Wave, "step": string(r.step.Action), "tenants": text.Some(r.step.Tenants),
		})
	}
	return err
}

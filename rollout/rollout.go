// Package rollout takes waves of tenants through a migration, and guards those that read from the
// target.
//
// A rollout keeps nothing in memory that it needs. Each step is a pure function of the configuration, the stored
// list of tenants and the log, and each move passes the same gates as one made by hand. So it can be
// killed at any moment and run again, and operators can hold, release or move tenants beside it.
//
// docs/rollout.md has the details.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/schedule"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
	"github.com/btmigrate/btmigrate/tenants"
)

// Options configure [Run]. All are optional.
type Options struct {
	// Confirm, if it is the migration's name, takes the waves on to stop-write, which cannot be undone.
	Confirm string
	// Wave, if set, names the last wave to take. Later ones are left as they are.
	Wave string
	// DryRun only reports the waves, what they will cost, and the next step.
	DryRun bool
	// Workers and Rate apply to each backfill and sweep.
	Workers int
	Rate    jobs.Rate
	// KeysQuery, unless its SQL is empty, lists the rows for each backfill, in place of a scan. With @tenant it runs
	// once for each tenant, but a batch that has [tenants.Everyone] is scanned. Its Project defaults to the source's,
	// and its Tenant and JobKey are set for each job. KeysArePrefixes is as in [jobs.Options].
	KeysQuery       bigquery.Options
	KeysArePrefixes bool
	// Runner runs each job. The default is [Job.Run], in this process.
	Runner Runner

	// OnStep is called as each step begins, and OnProgress about once a poll during a backfill or a
	// sweep. They are not called concurrently, and must not block.
	OnStep     func(Step)
	OnProgress func(Step, jobs.Progress)
	// OnRollback, Alert and Resolve are as in [GuardOptions]. Alert is also told when the rollout halts.
	OnRollback func(Rollback)
	Alert      func(context.Context, Alert) error
	Resolve    func(ctx context.Context, key string) error
}

// Run takes the waves of cfg.Rollout to switch-read, and then, if confirmed, to stop-write, with a
// [Guard] beside it. The report says how far it came, also after an error.
//
// It halts at the first wave that fails: with a [*tenants.Refusal] if a gate stays shut, the guard rolls a tenant
// back or one at stop-write has errors, and otherwise with the error of the job. It rides out transient errors for as
// long as timing.max_stale. After a rollback or such errors every later call is refused too, until a person has
// decided about each of those tenants.
func Run(ctx context.Context, cfg config.Config, opts Options) (Report, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return Report{}, err
	}
	r, err := newRunner(cfg, opts)
	if err != nil {
		return Report{}, err
	}
	r.session, err = open(ctx, cfg, GuardOptions{Alert: opts.Alert, Resolve: opts.Resolve})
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
		return r.dryRun(ctx)
	}
	r.canary = &canary{session: r.session, checking: make(chan struct{}, 1)}
	r.incidents.adopt(problem{topic: topicHalted})
	err = r.guarded(ctx)
	if err == nil {
		r.incidents.end(ctx, topicHalted)
	}
	return r.report(), err
}

// newRunner checks the options against cfg, which must be resolved.
func newRunner(cfg config.Config, opts Options) (*runner, error) {
	specs, err := schedule.Declared(cfg)
	if err != nil {
		return nil, err
	}
	r := &runner{opts: opts, goal: tenants.SwitchRead, specs: specs, through: len(specs)}
	if opts.Wave != "" {
		var names []string
		for _, w := range specs {
			names = append(names, w.Name)
		}
		r.through = slices.Index(names, opts.Wave) + 1
		if r.through == 0 {
			return nil, fmt.Errorf("%w: there is no wave %s; the waves are %s",
				config.ErrInvalid, text.Show(opts.Wave), text.Some(names))
		}
	}
	if opts.KeysArePrefixes && opts.KeysQuery.SQL == "" {
		return nil, fmt.Errorf("%w: only the keys of a query can be prefixes, and there is none", config.ErrInvalid)
	}
	r.opts.KeysQuery.Project = cmp.Or(opts.KeysQuery.Project, cfg.Source.Project)
	if opts.Runner == nil {
		r.opts.Runner = runHere
	}
	if opts.Confirm == "" {
		return r, nil
	}
	if opts.Confirm != cfg.Name {
		return nil, &tenants.Refusal{
			Gate:   tenants.GateConfirm,
			Reason: fmt.Sprintf("the confirmation is %s, needs the migration's name", text.Show(opts.Confirm)),
			Next:   suggest.Rollout.Line(cfg, confirmFlags(cfg, opts)...),
		}
	}
	r.goal = tenants.StopWrite
	return r, nil
}

// confirmFlags keeps --wave, without which a pasted command would make every wave irreversible.
func confirmFlags(cfg config.Config, opts Options) []string {
	flags := []string{"--confirm", text.Arg(cfg.Name)}
	if opts.Wave != "" {
		flags = append(flags, "--wave", text.Arg(opts.Wave))
	}
	return flags
}

// load reads the log and the roster. One that it had to discover is stored, so that the waves stay
// the same however the tenants grow.
func (r *runner) load(ctx context.Context) (err error) {
	r.state, err = r.control.State(ctx)
	if err != nil {
		return err
	}
	if !schedule.NeedRoster(r.specs) {
		r.known, err = roster.Load(ctx, r.control)
		return err
	}
	stored := false
	r.known, stored, err = roster.LoadOrDiscover(ctx, r.control, protocol.OpenSource)
	if err != nil || stored || r.opts.DryRun || len(r.known.Tenants) == 0 {
		return err
	}
	r.cfg.Logger.InfoContext(ctx, "storing the tenants", "count", len(r.known.Tenants), "from", r.known.Method)
	return roster.Save(ctx, r.control, r.known)
}

// guarded drives the waves with a guard and the canary beside them. The verdict of any guard stops the step in hand.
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
	var watchers sync.WaitGroup
	watchers.Go(func() { halt(r.canary.run(work)) })
	watchers.Go(func() {
		if err := g.run(watching); err != nil && watching.Err() == nil {
			halt(fmt.Errorf("the guard failed: %w", err))
		}
	})

	err := r.drive(work)
	if err != nil && work.Err() != nil && ctx.Err() == nil {
		err = context.Cause(work)
	}
	if err != nil && ctx.Err() == nil {
		err = r.halted(ctx, err)
		g.awaitCalm(watching) // what harmed one tenant may be harming the others
	}
	stop()
	halt(nil)
	watchers.Wait()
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
		r.incidents.raise(ctx, problem{topic: topicHalted, summary: err.Error(), details: map[string]string{
			"wave": r.step.Wave, "step": string(r.step.Action), "tenants": text.Some(r.step.Tenants),
		}})
	}
	return err
}

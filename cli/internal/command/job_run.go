package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
	"github.com/btmigrate/btmigrate/tenants"
)

// jobRun is one run of backfill, verify or reset.
type jobRun struct {
	a         *app
	selection *selection

	task                   task.Task
	batchBytes, maxBilled  sizeFlag
	keysFile, keysEncoding string
	out                    string
	sla                    slaFlag
	runner                 string
	cluster                task.Cluster

	cfg   config.Config
	alarm *alarm
	found differences
	// billed is what a dry run's queries would cost, in bytes.
	billed *int64
	// soaking lists the tenants that a sweep has proven too early for stop-write.
	soaking []string
}

func newJobRun(a *app, cmd *cobra.Command, kind jobs.Kind) *jobRun {
	r := &jobRun{a: a, selection: a.addSelection(cmd), task: task.Task{Kind: kind}, runner: localRunner}
	r.addFlags(cmd)
	cmd.RunE = r.run
	return r
}

func (r *jobRun) run(cmd *cobra.Command, args []string) (err error) {
	process.PaceCollector(jobHeapFloor)
	ctx, began := cmd.Context(), time.Now()
	if err := r.checkFlags(cmd); err != nil {
		return err
	}
	if r.cfg, err = r.a.config(); err != nil {
		return err
	}
	if r.alarm, err = newAlarm(r.a, r.cfg, r.task.DryRun); err != nil {
		return err
	}
	// Resolving the selection may fail, and the alert about that must name the tenants.
	r.task.Tenants = slices.Sorted(slices.Values(args))
	var outcome jobs.Result
	err = r.prepare(ctx, args)
	if err == nil && len(r.task.Tenants) > 0 {
		outcome, err = r.execute(ctx)
	}
	if err == nil || outcome.Ran {
		r.soaking = r.stillSoaking(ctx, outcome)
		err = errors.Join(err, r.report(outcome, time.Since(began), err))
	}
	r.alarm.conclude(ctx, r.task, outcome, err)
	return err
}

// stillSoaking returns those of a sweep's proven tenants that need another after their final soak.
func (r *jobRun) stillSoaking(ctx context.Context, o jobs.Result) []string {
	if len(o.Proven) == 0 {
		return nil
	}
	c, err := control.Open(ctx, r.cfg)
	if err != nil {
		return nil
	}
	defer c.Close()
	state, err := c.State(ctx)
	if err != nil { // a hint is not worth a failure
		return nil
	}
	return job.Where(state, o.Proven, func(s log.Standing) bool {
		return s.Rung == tenants.RungSwitchRead && !s.SweptAfterSoak(r.cfg.Gates.FinalSoak, r.cfg.Now())
	})
}

// prepare completes the task from the flags.
func (r *jobRun) prepare(ctx context.Context, args []string) error {
	driver, err := r.a.steppingDriver(ctx)
	if err != nil {
		return err
	}
	var picked selected
	if r.task.Kind == jobs.Reset {
		picked, err = r.selection.pick(ctx, driver.Config(), args, catalog.ForReset)
	} else {
		picked, err = r.selection.pickAndWarn(ctx, driver, args, catalog.ForAdvance)
	}
	if err != nil {
		return err
	}
	r.fillDefaults(r.cfg)
	t := &r.task
	t.Tenants = picked.Names
	t.BatchBytes = int(r.batchBytes)
	t.OnDifference = r.found.add
	if r.keysFile != "" {
		if t.Keys, err = jobs.KeyFile(r.keysFile, r.a.env.Stdin, jobs.KeyEncoding(r.keysEncoding)); err != nil {
			return usagef("--keys-file: %w", err)
		}
	}
	return nil
}

// fillDefaults completes the query and the cluster.
func (r *jobRun) fillDefaults(cfg config.Config) {
	r.task.Query.Project = cmp.Or(r.task.Query.Project, cfg.Source.Project)
	r.task.Query.MaxBytesBilled = int64(r.maxBilled)
	r.cluster.Project = cmp.Or(r.cluster.Project, cfg.Source.Project)
}

// chosenRunner returns the runner that --runner names.
func (r *jobRun) chosenRunner() (task.Runner, error) {
	if r.runner == localRunner {
		return func(ctx context.Context, cfg config.Config, t task.Task, _ task.Cluster) (jobs.Result, error) {
			return task.Run(ctx, cfg, t)
		}, nil
	}
	run := r.a.env.Runners[r.runner]
	if run == nil {
		return nil, usagef("this program was built without the runner %s", r.runner)
	}
	return run, nil
}

// execute runs the task's jobs one after another. Rows that fail or differ in one do not keep the
// next from running.
func (r *jobRun) execute(ctx context.Context) (total jobs.Result, err error) {
	parts, started, err := r.survey(ctx)
	if err != nil {
		return total, err
	}
	if r.out != "" {
		if err := r.found.open(r.out, !started.IsZero() && !r.task.DryRun, r.a.file(), r.keysFile); err != nil {
			return total, usagef("--out: %w", err)
		}
		defer func() { err = errors.Join(err, r.found.close()) }()
	}
	defer r.alarm.watch(ctx, r.task, r.sla.deadline(cmp.Or(started, r.cfg.Now())))()
	var errs []error
	for _, part := range parts {
		outcome, err := r.runPart(ctx, part)
		task.Add(&total, outcome)
		errs = append(errs, err)
		if err != nil && !task.ReachedEnd(err) {
			break
		}
	}
	return total, errors.Join(errs...)
}

// survey returns the task's jobs, and the time at which the first unfinished one began, if any has.
func (r *jobRun) survey(ctx context.Context) (parts []task.Task, started time.Time, err error) {
	c, err := r.a.openControl(ctx)
	if err != nil {
		return nil, started, err
	}
	state, err := c.State(ctx)
	if err != nil {
		return nil, started, err
	}
	if parts, err = r.task.Split(state); err != nil {
		return nil, started, err
	}
	list, err := job.List(ctx, c)
	for _, s := range list { // newest first
		for _, part := range parts {
			if part.Matches(s) && s.State != job.Done && s.State != job.Void {
				started = s.Started
			}
		}
	}
	return parts, started, err
}

func (r *jobRun) runPart(ctx context.Context, t task.Task) (jobs.Result, error) {
	if t.DryRun && t.Query.SQL != "" {
		bytes, err := bigquery.DryRun(ctx, t.Query)
		if err != nil {
			return jobs.Result{}, err
		}
		if r.billed == nil {
			r.billed = new(int64)
		}
		// Running the query would cost what the dry run is there to show. The rest is still checked.
		*r.billed = *r.billed + bytes
		t.Query = bigquery.Options{}
		t.Keys = jobs.Keys()
	}
	cfg, bar := r.cfg, newProgressBar(r.a, t.Kind)
	defer bar.close()
	cfg.Logger = bar.logger(cfg.Logger)
	t.OnProgress = func(p jobs.Progress) {
		bar.show(p)
		r.alarm.expect(p.ETA)
	}
	// A dry run keeps no checkpoints, so workers could not share it.
	if t.DryRun {
		return task.Run(ctx, cfg, t)
	}
	run, err := r.chosenRunner()
	if err != nil {
		return jobs.Result{}, err
	}
	return run(ctx, cfg, t, r.cluster)
}

// openControl opens the control table of a migration that has a log, until the command ends.
func (a *app) openControl(ctx context.Context) (*control.Control, error) {
	d, err := a.driver(ctx)
	if err != nil {
		return nil, err
	}
	c, err := control.Open(ctx, d.Config())
	if err != nil {
		return nil, fmt.Errorf("open the control table: %w", err)
	}
	a.onExit(func() { _ = c.Close() }) // hanging up cannot change the result
	_, err = c.State(ctx)
	return c, err
}

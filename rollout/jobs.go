package rollout

import (
	"context"
	"errors"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
	"github.com/btmigrate/btmigrate/tenants"
)

// Job is one backfill or sweep of a rollout.
type Job struct {
	Kind jobs.Kind
	jobs.Options
	// Query lists the keys of a backfill, unless its SQL is empty.
	Query bigquery.Options
}

// Run starts, joins or resumes the job in this process. Any number of processes may share it so.
func (j Job) Run(ctx context.Context, cfg config.Config) (jobs.Result, error) {
	return task.Run(ctx, cfg, task.Task(j))
}

// Runner has a job run, wherever it likes, and returns when the job or ctx has ended. Its error must wrap the job's.
type Runner func(ctx context.Context, cfg config.Config, j Job) (jobs.Result, error)

func runHere(ctx context.Context, cfg config.Config, j Job) (jobs.Result, error) {
	return j.Run(ctx, cfg)
}

// scan runs the jobs of a step one after another. Rows that fail in one do not keep the next from running.
func (r *runner) scan(ctx context.Context, step Step) error {
	stored, err := job.List(ctx, r.control)
	if err != nil {
		return err
	}
	whole := r.taskOf(step)
	if !bigquery.UsesTenant(whole.Query.SQL) {
		whole.Tenants = toResume(whole, stored, r.state)
	}
	parts, err := whole.Split(r.state)
	if err != nil {
		return err
	}
	var errs []error
	for _, part := range parts {
		_, err := r.opts.Runner(ctx, r.cfg, Job(part))
		errs = append(errs, err)
		if err != nil && !task.ReachedEnd(err) {
			break
		}
	}
	return errors.Join(errs...)
}

func (r *runner) taskOf(step Step) task.Task {
	t := task.Task{Kind: jobs.Kind(step.Action)}
	t.Tenants = step.Tenants
	t.Workers = r.opts.Workers
	t.Rate = r.opts.Rate
	if r.opts.OnProgress != nil {
		t.OnProgress = func(p jobs.Progress) { r.opts.OnProgress(step, p) }
	}
	if t.Kind == jobs.Backfill && r.queries(t.Tenants) { // a sweep that follows a list proves nothing
		t.Query = r.opts.KeysQuery
		t.KeysArePrefixes = r.opts.KeysArePrefixes
	}
	return t
}

// queries reports whether the backfill of names follows a query. '*' has no name to ask by, and the scan that it then
// needs meets the others' rows too.
func (r *runner) queries(names []string) bool {
	sql := r.opts.KeysQuery.SQL
	return sql != "" && (!bigquery.UsesTenant(sql) || !slices.Contains(names, tenants.Everyone))
}

// toResume returns the tenants of an unfinished job that does all that t would, or else t's own. A job is known by
// its tenants, so a hold on one of them would otherwise have a rerun start a scan of weeks again.
func toResume(t task.Task, stored []job.Status, state *log.State) []string {
	for _, s := range stored {
		wider := t
		wider.Tenants = s.Tenants
		if s.State.Ended() || !wider.Matches(s) || len(job.Without(t.Tenants, s.Tenants)) > 0 {
			continue
		}
		moved := job.Where(state, s.Tenants, func(st log.Standing) bool { return max(st.MoveSeq, st.VoidSeq) > s.Under })
		if len(moved) == 0 {
			return s.Tenants
		}
	}
	return t.Tenants
}

// Package task describes a backfill, a sweep or a reset as a value, so that the process that was
// asked for one can run it, or hand it to workers elsewhere that run the very same code.
package task

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// Task is one job.
type Task struct {
	Kind jobs.Kind
	jobs.Options
	// Query lists the keys, unless its SQL is empty. [Task.Split] sets its Tenant and its JobKey.
	Query bigquery.Options
}

// Split returns the jobs that make up t: one for each tenant if its query uses @tenant, and
// otherwise just one. Processes that start the same task at the same time share its queries.
func (t Task) Split(state *log.State) ([]Task, error) {
	t.Tenants = slices.Compact(slices.Sorted(slices.Values(t.Tenants)))
	if t.Query.SQL == "" {
		return []Task{t}, nil
	}
	if !bigquery.UsesTenant(t.Query.SQL) {
		return []Task{t.keyed(state)}, nil
	}
	if slices.Contains(t.Tenants, tenants.Everyone) {
		return nil, fmt.Errorf("%w: a query that uses @tenant needs tenants by name, and not '*'", config.ErrInvalid)
	}
	parts := make([]Task, len(t.Tenants))
	for i, name := range t.Tenants {
		t.Tenants = []string{name}
		parts[i] = t.keyed(state)
	}
	return parts, nil
}

// keyed makes a backfill pay for one query for as long as its tenants stay at replicate, and gives
// each check a fresh list.
func (t Task) keyed(state *log.State) Task {
	seq := state.Seq
	if t.Kind == jobs.Backfill {
		seq = 0
		for _, name := range t.Tenants {
			seq = max(seq, state.Of(name).ReplicateSeq)
		}
	}
	t.Query.Tenant = t.Tenants[0]
	t.Query.JobKey = fmt.Sprintf("%s-%s-%d", state.Identity.ID, t.Kind, seq)
	return t
}

func (t Task) listed() bool { return t.Keys != nil || t.Query.SQL != "" }

// Quick reports whether t is a check of only some rows, which proves nothing.
func (t Task) Quick() bool { return t.Kind == jobs.Sweep && (t.listed() || t.Sample > 0) }

// Matches reports whether s may be this task's job. It does not tell two key lists apart.
func (t Task) Matches(s job.Status) bool {
	plain := !t.Quick() && !t.NoRepair
	return s.Kind == t.Kind && s.Listed == t.listed() && (s.Mode == "") == plain && slices.Equal(s.Tenants, t.Tenants)
}

// Run starts, joins or resumes the job in this process.
func Run(ctx context.Context, cfg config.Config, t Task) (jobs.Result, error) {
	if t.Query.SQL != "" {
		t.Query.Logger = cfg.Logger
		t.Keys = bigquery.Query(t.Query)
	}
	switch t.Kind {
	case jobs.Sweep:
		return verify.Sweep(ctx, cfg, t.Options)
	case jobs.Reset:
		return backfill.Clear(ctx, cfg, t.Options)
	default:
		return backfill.Run(ctx, cfg, t.Options)
	}
}

// Package task describes a backfill, a sweep or a reset as a value, so that the process that was
// asked for one can run it, or hand it to workers elsewhere that run the very same code.
package task

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/internal/job/keylist/bq"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// Task is one job. Its fields mean what those of [verify.Options] do.
type Task struct {
	Kind       job.Kind  `json:"kind"`
	Tenants    text.List `json:"tenants"`
	Workers    int       `json:"workers,omitempty"`
	BatchRows  int       `json:"batch_rows,omitempty"`
	BatchBytes int       `json:"batch_bytes,omitempty"`
	Rate       job.Rate  `json:"rate,omitzero"`
	// Query lists the keys, unless its SQL is empty.
	Query    Query   `json:"query,omitzero"`
	Prefixes bool    `json:"prefixes,omitempty"`
	Sample   float64 `json:"sample,omitempty"`
	NoRepair bool    `json:"no_repair,omitempty"`
	DryRun   bool    `json:"dry_run,omitempty"`

	Local `json:"-"`
}

// Local is the part of a task that cannot leave its process.
type Local struct {
	Keys         keylist.Source
	OnProgress   func(job.Progress)
	OnDifference func(verify.Difference)
}

// Query is the part of [bq.Options] that can travel.
type Query struct {
	SQL      string `json:"sql"`
	Project  string `json:"project"`
	Location string `json:"location,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	MaxBytes int64  `json:"max_bytes,omitempty"`
	JobKey   string `json:"job_key,omitempty"`
}

// BigQuery returns the options of the task's query. A query that uses @tenant needs [Task.Split] first.
func (t Task) BigQuery() bq.Options {
	q := t.Query
	return bq.Options{
		SQL: q.SQL, Project: q.Project, Location: q.Location, Endpoint: q.Endpoint,
		MaxBytesBilled: q.MaxBytes, JobKey: q.JobKey, Tenant: t.Tenants[0],
	}
}

// Split returns the jobs that make up t: one for each tenant if its query uses @tenant, and
// otherwise just one. Processes that start the same task at the same time share its queries.
func (t Task) Split(state *log.State) ([]Task, error) {
	t.Tenants = slices.Compact(slices.Sorted(slices.Values(t.Tenants)))
	if t.Query.SQL == "" {
		return []Task{t}, nil
	}
	if !bq.UsesTenant(t.Query.SQL) {
		return []Task{t.keyed(state)}, nil
	}
	if slices.Contains(t.Tenants, tenants.Everyone) {
		return nil, fmt.Errorf("%w: a query that uses @tenant needs tenants by name, and not '*'", config.ErrInvalid)
	}
	parts := make([]Task, len(t.Tenants))
	for i, name := range t.Tenants {
		t.Tenants = text.List{name}
		parts[i] = t.keyed(state)
	}
	return parts, nil
}

// keyed makes a backfill pay for one query for as long as its tenants stay at replicate, and gives
// each check a fresh list.
func (t Task) keyed(state *log.State) Task {
	seq := state.Seq
	if t.Kind == job.Backfill {
		seq = 0
		for _, name := range t.Tenants {
			seq = max(seq, state.Of(name).ReplicateSeq)
		}
	}
	t.Query.JobKey = fmt.Sprintf("%s-%s-%d", state.Identity.ID, t.Kind, seq)
	return t
}

func (t Task) listed() bool { return t.Keys != nil || t.Query.SQL != "" }

// Quick reports whether t is a check of only some rows, which proves nothing.
func (t Task) Quick() bool { return t.Kind == job.Sweep && (t.listed() || t.Sample > 0) }

// Matches reports whether s may be this task's job. It does not tell two key lists apart.
func (t Task) Matches(s job.Status) bool {
	plain := !t.Quick() && !t.NoRepair
	return s.Kind == t.Kind && s.Listed == t.listed() && (s.Mode == "") == plain && slices.Equal(s.Tenants, t.Tenants)
}

// Run starts, joins or resumes the job in this process.
func Run(ctx context.Context, cfg config.Config, t Task) (Outcome, error) {
	if t.Query.SQL != "" {
		t.Keys = bq.Query(t.BigQuery())
	}
	if t.Kind == job.Sweep {
		r, err := verify.Sweep(ctx, cfg, verify.Options{
			Tenants: t.Tenants, Workers: t.Workers, BatchRows: t.BatchRows, BatchBytes: t.BatchBytes, Rate: t.Rate,
			Keys: t.Keys, KeysArePrefixes: t.Prefixes, DryRun: t.DryRun, OnProgress: t.OnProgress,
			NoRepair: t.NoRepair, Sample: t.Sample, OnDifference: t.OnDifference,
		})
		return Outcome{
			Counts: r.Counts, Achieved: r.Proven, FailedKeys: notes(r.FailedKeys), Bypassed: notes(r.Bypassed),
			Ran: r.Under != 0, Resumed: r.Resumed,
		}, err
	}
	run := backfill.Run
	if t.Kind == job.Clear {
		run = backfill.Clear
	}
	r, err := run(ctx, cfg, backfill.Options{
		Tenants: t.Tenants, Workers: t.Workers, BatchRows: t.BatchRows, BatchBytes: t.BatchBytes, Rate: t.Rate,
		Keys: t.Keys, KeysArePrefixes: t.Prefixes, DryRun: t.DryRun, OnProgress: t.OnProgress,
	})
	return Outcome{Counts: r.Counts, Achieved: r.Complete, FailedKeys: notes(r.FailedKeys), Ran: r.Under != 0, Resumed: r.Resumed}, err
}

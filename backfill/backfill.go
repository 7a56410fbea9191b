// Package backfill copies the rows that tenants already have to the target.
//
// It runs while its tenants are at replicate, and writes blind, in bulk, with the source's
// timestamps. So it can lose a race with the application, for instance bring back a deleted row.
// That does no harm: nothing reads the target yet, no write of a backfill lands once its tenant has
// moved on, and the sweep is the proof.
//
// Any number of processes may call [Run] with the same options. They share the work, and a later
// call resumes it. docs/jobs.md has the details.
package backfill

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

type (
	// Options is [jobs.Options].
	Options = jobs.Options
	// Rate is [jobs.Rate].
	Rate = jobs.Rate
)

// Keys is [jobs.Keys].
func Keys(keys ...string) jobs.KeyList { return jobs.Keys(keys...) }

// Run copies the tenants' rows, and records in the log that they are backfilled. Tenants that
// already are need nothing. One that is not at replicate gives a [*tenants.Refusal].
func Run(ctx context.Context, cfg config.Config, opts jobs.Options) (jobs.Result, error) {
	return run(ctx, cfg, job.Spec{
		Kind: jobs.Backfill, Options: opts,
		Check:     check,
		Ranges:    func(j *job.Job) (source, target []row.Range) { return j.SourceRanges(), nil },
		Validate:  validate,
		NewWorker: func(j *job.Job) func(context.Context, *job.Piece) error { return newCopier(j).copy },
		Conclude:  conclude(log.KindBackfilled),
	})
}

func run(ctx context.Context, cfg config.Config, spec job.Spec) (jobs.Result, error) {
	if spec.NoRepair || spec.Sample != 0 {
		return jobs.Result{}, fmt.Errorf("%w: NoRepair and Sample are for a sweep, and not a %s",
			config.ErrInvalid, spec.Kind)
	}
	res, _, err := job.Run(ctx, cfg, spec)
	if left := job.Without(spec.Tenants, res.Complete); err == nil && !spec.DryRun && len(left) > 0 {
		err = job.Left(cfg, spec.Kind, left)
	}
	return res, err
}

func check(cfg config.Config, state *log.State, names []string) (needed bool, err error) {
	early := job.Where(state, names, func(s log.Standing) bool { return s.Rung < tenants.RungReplicate })
	if len(early) > 0 {
		return false, &tenants.Refusal{
			Gate: tenants.GateStage, Tenants: early, Reason: "a backfill runs at replicate, and it is pending",
			Next: suggest.Advance.For(cfg, early, "--to", string(tenants.Replicate)),
		}
	}
	home := job.Where(state, names, func(s log.Standing) bool { return s.Rung >= tenants.RungStopWrite })
	if len(home) > 0 {
		return false, &tenants.Refusal{
			Gate: tenants.GateStage, Tenants: home,
			Reason: "a backfill runs at replicate, and it is served from the target alone, with nothing left to copy",
		}
	}
	late := job.Where(state, names, func(s log.Standing) bool { return s.Rung > tenants.RungReplicate })
	if len(late) > 0 {
		const reason = "a backfill runs at replicate, and it is at %s, where the sweep copies whatever is missing"
		return false, &tenants.Refusal{
			Gate: tenants.GateStage, Tenants: late,
			Reason: fmt.Sprintf(reason, state.Of(late[0]).Stage()),
			Next:   suggest.Verify.For(cfg, late),
		}
	}
	return len(job.Where(state, names, func(s log.Standing) bool { return !s.Backfilled })) > 0, nil
}

// conclude appends an entry for the tenants that stayed in their stage and have no failed key.
func conclude(kind log.Kind) func(context.Context, *job.Job, *job.Findings) ([]string, error) {
	return func(ctx context.Context, j *job.Job, found *job.Findings) (clean []string, err error) {
		_, err = j.Tables.Control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			clean = j.Clean(state, found.Failed())
			if len(clean) == 0 {
				return nil, nil
			}
			return &log.Entry{Kind: kind, Tenants: clean, Under: j.Under}, nil
		})
		return clean, err
	}
}

// evidentRows is how many sampled rows must all be unusable before the configuration is blamed.
const evidentRows = 20

// validate refuses a configuration under which not one row of the sample could be copied.
func validate(j *job.Job, sample []row.Row) error {
	if len(sample) < evidentRows {
		return nil
	}
	var first error
	for _, r := range sample {
		err := try(j, r)
		if err == nil {
			return nil
		}
		if first == nil {
			first = fmt.Errorf("row %q: %w", r.Key, err)
		}
	}
	return fmt.Errorf("%w: none of %d sampled rows can be copied; %w", config.ErrInvalid, len(sample), first)
}

func try(j *job.Job, r row.Row) error {
	r.Cells = j.Mapper.Rules.Keep(nil, r)
	if len(r.Cells) == 0 {
		return nil
	}
	if _, fits := j.Mapper.Tenants.Of(r.Key); !fits {
		return fmt.Errorf("its key does not fit the template %q", j.Config.KeyText())
	}
	slot, err := j.Mapper.Layout.Locate(r.Key)
	if err == nil {
		_, err = j.Mapper.NewEncoder(j.Config.Now()).Encode(slot, r)
	}
	if err == nil {
		_, err = j.Mapper.Layout.EncodeChecked(nil, slot, r)
	}
	return err
}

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
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

type (
	// Options name the tenants, and optionally set Workers, BatchRows, BatchBytes, Rate, Keys,
	// KeysArePrefixes, DryRun and OnProgress.
	Options = job.Options
	// Rate is a limit on the whole job, in Rows or Bytes a second.
	Rate = job.Rate
	// Counts are a job's figures, over all its processes and runs.
	Counts = job.Counts
	// Progress is Counts with a Fraction, rates and an ETA.
	Progress = job.Progress
	// FailedKey is a row's Key and Tenant, and the Reason why it failed.
	FailedKey = job.Note
	// KeyList is a fixed, numbered list of row keys.
	KeyList = keylist.Source
	// KeyReader is an open KeyList.
	KeyReader = keylist.Reader
)

// ErrFailedKeys means that some rows could not be copied. Running the job again retries them.
var ErrFailedKeys = job.ErrFailedKeys

// Keys returns a key list that is held in memory.
func Keys(keys ...string) KeyList { return job.Keys(keys...) }

// Result is what came of a job. After an error it says how far the job had come.
type Result struct {
	Counts
	// Complete lists the tenants that are now backfilled, or cleared. It is empty for a dry run.
	Complete []string
	// FailedKeys lists up to 1,000 of the rows that failed.
	FailedKeys []FailedKey
	// Under is the log entry that the job began under. It is zero if there was nothing to do.
	Under int64
	// AsOf is the time at which the job applies garbage-collection rules.
	AsOf time.Time
	// Elapsed is this call's time. Resumed means that it found the job already begun.
	Elapsed time.Duration
	Resumed bool
}

// Run copies the tenants' rows, and records in the log that they are backfilled. Tenants that
// already are need nothing. One that is not at replicate gives a [*tenants.Refusal].
func Run(ctx context.Context, cfg config.Config, opts Options) (Result, error) {
	return run(ctx, cfg, job.Spec{
		Kind: job.Backfill, Options: opts,
		Check:     check,
		Ranges:    func(j *job.Job) (source, target []row.Range) { return j.SourceRanges(), nil },
		Validate:  validate,
		NewWorker: func(j *job.Job) func(context.Context, *job.Piece) error { return newCopier(j).copy },
		Conclude:  conclude(log.KindBackfilled),
	})
}

func run(ctx context.Context, cfg config.Config, spec job.Spec) (Result, error) {
	s, err := job.Run(ctx, cfg, spec)
	if left := job.Without(spec.Tenants, s.Achieved); err == nil && !spec.DryRun && len(left) > 0 {
		err = job.Left(spec.Kind, left)
	}
	return Result{
		Counts: s.Counts, Complete: s.Achieved, FailedKeys: s.FailedKeys,
		Under: s.Under, AsOf: s.AsOf, Elapsed: s.Elapsed, Resumed: s.Resumed,
	}, err
}

func check(state *log.State, names []string) (needed bool, err error) {
	if early := job.Where(state, names, func(s log.Standing) bool { return s.Rung < tenants.RungReplicate }); len(early) > 0 {
		return false, &tenants.Refusal{
			Gate: "stage", Tenants: early, Reason: "a backfill runs at replicate, and it is pending",
			Next: text.Command("advance", early, "--to", string(tenants.Replicate)),
		}
	}
	if late := job.Where(state, names, func(s log.Standing) bool { return s.Rung > tenants.RungReplicate }); len(late) > 0 {
		return false, &tenants.Refusal{
			Gate: "stage", Tenants: late,
			Reason: fmt.Sprintf("a backfill runs at replicate, and it is at %s, where the sweep copies whatever is missing", state.Of(late[0]).Stage()),
			Next:   text.Command("verify", late),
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
		return fmt.Errorf("its key does not fit the template %q", j.Config.Key)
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

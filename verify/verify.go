// Package verify proves that the target holds what the source holds, and repairs it where it does
// not.
//
// A sweep begins once every write leaves an intent and every older sync has landed. From then on a
// row that was once found equal, or was synced whole, stays equal whenever it has no intent. So one
// look at each row of both tables is a proof, under any load. A difference is reported only if it
// survives a recheck that no write in flight can spoil.
//
// Any number of processes may call [Sweep] with the same options. They share the work, and a later
// call resumes it. docs/jobs.md has the details.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/tenants"
)

type (
	// Rate is a limit on the whole job, in Rows or Bytes a second.
	Rate = job.Rate
	// Counts are a job's figures, over all its processes and runs.
	Counts = job.Counts
	// Progress is Counts with a Fraction, rates and an ETA.
	Progress = job.Progress
	// Finding is a row's Key and Tenant, and the Reason why it is listed.
	Finding = job.Note
	// FailedKey is a row that could not be compared or repaired.
	FailedKey = job.Note
	// KeyList is a fixed, numbered list of row keys.
	KeyList = keylist.Source
)

var (
	// ErrDifferences means that the tables still differ, or that their cause of difference may remain.
	ErrDifferences = errors.New("differences remain")
	// ErrFailedKeys means that some rows could not be compared or repaired. Running the sweep again
	// retries them.
	ErrFailedKeys = job.ErrFailedKeys
)

// Keys returns a key list that is held in memory.
func Keys(keys ...string) KeyList { return job.Keys(keys...) }

// Options configure a sweep. Only Tenants is required.
type Options struct {
	// Tenants may include "*": every tenant that the log does not name when the sweep begins.
	Tenants []string
	// NoRepair only reports. It proves nothing, and a difference takes an earlier proof away.
	NoRepair bool
	// Keys or Sample make it a quick check, which proves nothing. Keys lists the rows to compare, or
	// their prefixes. Sample is the share of the source's rows to compare, between 0 and 1.
	Keys            KeyList
	KeysArePrefixes bool
	Sample          float64
	// DryRun is NoRepair that writes nothing anywhere, not even to the log.
	DryRun bool

	// Workers is how many shards this process works on at once. The default is 8.
	Workers int
	// BatchRows and BatchBytes bound what is read between two looks at the brakes.
	BatchRows, BatchBytes int
	// Rate bounds what the whole sweep reads, over all its processes.
	Rate Rate

	// OnProgress is called about once a poll and at the end. It must not block.
	OnProgress func(Progress)
	// OnDifference is called for each difference that this process finds, never concurrently. After
	// a resume it may be told of a row again.
	OnDifference func(Difference)
}

func (o Options) job() job.Options {
	return job.Options{
		Tenants: o.Tenants, Workers: o.Workers, BatchRows: o.BatchRows, BatchBytes: o.BatchBytes, Rate: o.Rate,
		Keys: o.Keys, KeysArePrefixes: o.KeysArePrefixes, DryRun: o.DryRun, OnProgress: o.OnProgress,
	}
}

func (o Options) quick() bool   { return o.Keys != nil || o.Sample > 0 }
func (o Options) repairs() bool { return !o.NoRepair && !o.DryRun }
func (o Options) proves() bool  { return o.repairs() && !o.quick() }

func (o Options) mode() string {
	var words []string
	if o.Keys != nil {
		words = append(words, "key list")
	}
	if o.Sample > 0 {
		words = append(words, fmt.Sprint("sample ", o.Sample))
	}
	if o.NoRepair {
		words = append(words, "no-repair")
	}
	return strings.Join(words, ", ")
}

// Kind says how the target differs from the source.
type Kind string

// The kinds of difference.
const (
	Missing   Kind = "missing"
	Extra     Kind = "extra"
	Different Kind = "different"
)

// Difference is a row that differed with no write in flight.
type Difference struct {
	Key, Tenant string
	Kind        Kind
	// Repaired means that it was put right and rechecked.
	Repaired bool
}

// Result is what came of a sweep. After an error it says how far the sweep had come.
type Result struct {
	Counts
	// Proven lists the tenants that the sweep has proven.
	Proven []string
	// Quick means that only some rows were looked at, which proves nothing.
	Quick bool
	// Bypassed has one row for each tenant that differed at switch-read or later, when nothing should.
	// Something writes to the source without the proxy, or an assumption does not hold.
	Bypassed []Finding
	// FailedKeys lists up to 1,000 of the rows that failed.
	FailedKeys []FailedKey
	// Under is the log entry that the sweep began under.
	Under int64
	// Elapsed is this call's time. Resumed means that it found the sweep already begun.
	Elapsed time.Duration
	Resumed bool
}

// maxSweeps bounds how often a sweep starts again because the log did not accept its proof.
const maxSweeps = 3

// Sweep compares the tenants' rows in both tables, repairs what differs, and records the proof in
// the log. It resumes an unfinished sweep, and otherwise starts a new one.
//
// The error wraps [ErrDifferences] if differences remain, or were found from switch-read on, when there
// should be none: such a tenant is repaired, but not proven. It wraps [ErrFailedKeys] if rows failed. A
// tenant below verify gives a [*tenants.Refusal].
func Sweep(ctx context.Context, cfg config.Config, opts Options) (Result, error) {
	if !(opts.Sample >= 0 && opts.Sample <= 1) || (opts.Sample > 0 && opts.Keys != nil) {
		return Result{}, fmt.Errorf("%w: a sample is between 0 and 1 (0.01 is 1%%), and does not go with a key list", config.ErrInvalid)
	}
	res := Result{Quick: opts.quick()}
	for sweeps := 1; ; sweeps++ {
		s, err := job.Run(ctx, cfg, newSweep(opts).spec())
		res.add(s, sweeps == 1)
		err = errors.Join(err, remaining(opts, s, err))
		if err != nil || !opts.proves() {
			return res, err
		}
		opts.Tenants = job.Without(opts.Tenants, s.Achieved)
		if len(opts.Tenants) == 0 {
			return res, nil
		}
		if sweeps == maxSweeps {
			return res, fmt.Errorf("%w: other sweeps keep finding them in %s", ErrDifferences, text.Some(opts.Tenants))
		}
	}
}

func (r *Result) add(s job.Summary, first bool) {
	if first {
		r.Counts = s.Counts
		r.Resumed = s.Resumed
	} else {
		// Rows that are visited again count only for what is newly found.
		r.Add(Counts{
			Missing: s.Missing, Extra: s.Extra, Different: s.Different, Repaired: s.Repaired, Settled: s.Settled,
		})
		r.Failed = s.Failed
	}
	r.Proven = slices.Sorted(slices.Values(append(r.Proven, s.Achieved...)))
	r.Bypassed = append(r.Bypassed, s.Notes[bypassedTopic]...)
	r.FailedKeys = s.FailedKeys
	r.Under = s.Under
	r.Elapsed += s.Elapsed
}

// remaining returns the error for differences that a sweep which reached its end has left.
func remaining(opts Options, s job.Summary, err error) error {
	switch bypassed := s.Notes[bypassedTopic]; {
	case err != nil && len(s.FailedKeys) == 0:
	case len(bypassed) > 0 && opts.repairs():
		return fmt.Errorf("%w: rows of %s had to be repaired after switch-read, such as %q, so it has no proof and its "+
			"final soak starts again: find what writes to the source without the proxy",
			ErrDifferences, text.Show(bypassed[0].Tenant), bypassed[0].Key)
	case s.Differences() > s.Repaired && (!opts.repairs() || err != nil):
		return fmt.Errorf("%w: %d missing, %d extra and %d different rows, of which %d were repaired",
			ErrDifferences, s.Missing, s.Extra, s.Different, s.Repaired)
	}
	return nil
}

func checkVerifying(state *log.State, names []string) (needed bool, err error) {
	switch {
	case state.Finished():
		return false, &tenants.Refusal{Gate: "finished", Reason: "the migration has finished, and the source no longer follows the target"}
	case state.CloseSeq != 0:
		return false, &tenants.Refusal{Gate: "closed", Reason: "the migration is being finished", Next: "migratectl finish"}
	}
	early := job.Where(state, names, func(s log.Standing) bool { return s.Rung < tenants.RungVerify })
	if len(early) == 0 {
		return true, nil
	}
	s := state.Of(early[0])
	next := text.Command("advance", early, "--to", string(tenants.Verify))
	if s.Rung == tenants.RungPending {
		next = text.Command("advance", early, "--to", string(tenants.Replicate))
	} else if !s.Backfilled {
		next = text.Command("backfill", early)
	}
	return false, &tenants.Refusal{
		Gate: "stage", Tenants: early, Reason: fmt.Sprintf("a sweep runs from verify on, and it is at %s", s.Stage()), Next: next,
	}
}

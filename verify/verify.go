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

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

type (
	// Options is [jobs.Options].
	Options = jobs.Options
	// Difference is [jobs.Difference].
	Difference = jobs.Difference
)

// ErrDifferences means that the tables still differ, or that their cause of difference may remain.
var ErrDifferences = errors.New("differences remain")

// maxSweeps bounds how often a sweep starts again because the log did not accept its proof.
const maxSweeps = 3

// Sweep compares the tenants' rows in both tables, repairs what differs, and records the proof in
// the log. It resumes an unfinished sweep, and otherwise starts a new one.
//
// The error wraps [ErrDifferences] if differences remain, or were found from switch-read on, when there
// should be none: such a tenant is repaired, but not proven. It wraps [jobs.ErrFailedKeys] if rows failed. A
// tenant below verify gives a [*tenants.Refusal]. Finished tenants are left out, and refused only if no other is left.
func Sweep(ctx context.Context, cfg config.Config, opts jobs.Options) (jobs.Result, error) {
	if !(opts.Sample >= 0 && opts.Sample <= 1) || (opts.Sample > 0 && opts.Keys != nil) {
		return jobs.Result{}, fmt.Errorf("%w: a sample is between 0 and 1 (0.01 is 1%%), and does not go with a key list",
			config.ErrInvalid)
	}
	var total jobs.Result
	for sweeps := 1; ; sweeps++ {
		s := &sweep{opts: opts}
		res, notes, err := job.Run(ctx, cfg, s.spec())
		if refusal, ok := errors.AsType[*tenants.Refusal](err); ok && refusal.Gate == gateFinished {
			rest := job.Without(opts.Tenants, refusal.Tenants)
			if len(rest) > 0 && len(rest) < len(opts.Tenants) {
				opts.Tenants = rest
				sweeps--
				continue
			}
		}
		res.Proven, res.Complete = res.Complete, nil
		res.Quick = s.quick()
		res.Bypassed = notes[bypassedTopic]
		if sweeps == 1 {
			total = res
		} else {
			total = merged(total, res)
		}
		err = errors.Join(err, s.remaining(res, err))
		if err != nil || !s.proves() {
			return total, err
		}
		opts.Tenants = job.Without(opts.Tenants, res.Proven)
		if len(opts.Tenants) == 0 {
			return total, nil
		}
		if sweeps == maxSweeps {
			return total, fmt.Errorf("%w: other sweeps keep finding them in %s", ErrDifferences, text.Some(opts.Tenants))
		}
	}
}

// merged adds a sweep that started again to the earlier ones. Its rows have been counted before, so
// only what it newly found and scanned counts.
func merged(total, again jobs.Result) jobs.Result {
	total.Add(jobs.Counts{
		Missing: again.Missing, Extra: again.Extra, Different: again.Different,
		Repaired: again.Repaired, Settled: again.Settled, Scanned: again.Scanned, ScannedBytes: again.ScannedBytes,
	})
	total.Failed = again.Failed
	total.Proven = slices.Sorted(slices.Values(append(total.Proven, again.Proven...)))
	total.Bypassed = append(total.Bypassed, again.Bypassed...)
	total.FailedKeys = again.FailedKeys
	total.Ran = again.Ran
	total.Under = again.Under
	total.AsOf = again.AsOf
	total.Elapsed += again.Elapsed
	return total
}

// remaining returns the error for differences that a sweep which reached its end has left.
func (s *sweep) remaining(res jobs.Result, err error) error {
	switch {
	case err != nil && len(res.FailedKeys) == 0:
	case len(res.Bypassed) > 0 && s.repairs():
		return fmt.Errorf("%w: rows of %s had to be repaired after switch-read, such as %q, so it has no proof "+
			"and its final soak starts again: find what writes to the source without the proxy",
			ErrDifferences, text.Show(res.Bypassed[0].Tenant), res.Bypassed[0].Key)
	case res.Differences() > res.Repaired && (!s.repairs() || err != nil):
		return fmt.Errorf("%w: %d missing, %d extra and %d different rows, of which %d were repaired",
			ErrDifferences, res.Missing, res.Extra, res.Different, res.Repaired)
	}
	return nil
}

func checkVerifying(cfg config.Config, state *log.State, names []string) (needed bool, err error) {
	switch {
	case state.Finished():
		return false, &tenants.Refusal{
			Gate: gateFinished, Reason: "the migration has finished, and the source no longer follows the target",
		}
	case state.CloseSeq != 0:
		return false, &tenants.Refusal{
			Gate: tenants.GateClosed, Reason: "the migration is being finished", Next: suggest.Finish.Line(cfg),
		}
	}
	if err := refuseClosed(cfg, state, names); err != nil {
		return false, err
	}
	early := job.Where(state, names, func(s log.Standing) bool { return s.Rung < tenants.RungVerify })
	if len(early) == 0 {
		return true, nil
	}
	s := state.Of(early[0])
	next := suggest.Advance.For(cfg, early, "--to", string(tenants.Verify))
	if s.Rung == tenants.RungPending {
		next = suggest.Advance.For(cfg, early, "--to", string(tenants.Replicate))
	} else if !s.Backfilled {
		next = suggest.Backfill.For(cfg, early)
	}
	return false, &tenants.Refusal{
		Gate: tenants.GateStage, Tenants: early,
		Reason: fmt.Sprintf("a sweep runs from verify on, and it is at %s", s.Stage()), Next: next,
	}
}

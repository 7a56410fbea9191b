package job

import (
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
)

// Batch is unconditional writes to the target, which are safe to repeat. They are made only while
// the job cares for their tenants, as flights of its member, so none lands after its tenant has
// moved on.
type Batch struct {
	*bt.Batch
	job    *Job
	labels []label // one for each entry
}

type label struct{ key, tenant string }

// NewBatch returns an empty batch, to be used again and again.
func (j *Job) NewBatch() *Batch { return &Batch{Batch: j.Tables.Target.NewBatch(), job: j} }

// Label says which row the entry that was just added is for.
func (b *Batch) Label(key, tenant string) { b.labels = append(b.labels, label{key, tenant}) }

// Fits reports whether an entry of that size may be added.
func (b *Batch) Fits(p *Piece, bytes, mutations int) bool {
	return b.Len() == 0 ||
		(b.Len() < p.MaxRows && b.Size()+bytes <= p.MaxBytes && b.Mutations()+mutations <= bt.MaxMutations)
}

// Discard empties the batch.
func (b *Batch) Discard() {
	b.Reset()
	b.labels = b.labels[:0]
}

func (b *Batch) retain(keep func(i int) bool) {
	kept := b.labels[:0]
	b.Retain(func(i int) bool {
		ok := keep(i)
		if ok {
			kept = append(kept, b.labels[i])
		}
		return ok
	})
	b.labels = kept
}

// Write empties the batch and returns how many entries were written. Unless it fails, the others
// are on record as failed, or belong to tenants that have moved on.
func (b *Batch) Write(ctx context.Context, p *Piece) (written int64, err error) {
	defer b.Discard()
	if b.Len() == 0 || b.job.spec.DryRun {
		return int64(b.Len()), nil
	}
	timing := b.job.Config.LiveTiming()
	err = bt.Do(ctx, timing.Lease+2*timing.Settle(), func(ctx context.Context) error {
		errs, err := b.attempt(ctx)
		if err != nil {
			return err
		}
		if errs == nil {
			written += int64(b.Len())
			return nil
		}
		var again error
		for i, err := range errs {
			switch {
			case err == nil:
			case bt.Transient(err):
				again = morePatient(again, err)
			case !RowFault(err):
				return err
			default:
				if err := p.Fail(ctx, b.labels[i].key, b.labels[i].tenant, err); err != nil {
					return fmt.Errorf("%v", err) //nolint:errorlint // its status must not make it look transient
				}
			}
		}
		b.retain(func(i int) bool {
			if errs[i] == nil {
				written++
			}
			return errs[i] != nil && bt.Transient(errs[i])
		})
		return again
	})
	if err != nil {
		return written, fmt.Errorf("write to %s: %w", b.job.Tables.Target.Name, err)
	}
	return written, nil
}

// morePatient returns the error whose RetryInfo asks for the longer pause, or else the second.
func morePatient(first, second error) error {
	firstPause, _ := bt.RetryAfter(first)
	secondPause, _ := bt.RetryAfter(second)
	if firstPause > secondPause {
		return first
	}
	return second
}

// attempt sends the batch once, as one flight.
func (b *Batch) attempt(ctx context.Context) ([]error, error) {
	j := b.job
	if _, err := j.Leased(ctx); err != nil {
		return nil, err
	}
	flight, err := j.Member.Lease.Begin()
	if err != nil {
		return nil, err
	}
	defer flight.End()
	if flight.Cautious || flight.Outdated {
		return nil, rowsync.ErrLapsed
	}
	for i, l := range b.labels {
		if (i == 0 || l.tenant != b.labels[i-1].tenant) && !j.Cares(flight.State, l.tenant) {
			b.retain(func(i int) bool { return j.Cares(flight.State, b.labels[i].tenant) })
			break
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// A write that is cut off has no known outcome, and everyone would have to wait that out.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), flight.Deadline)
	defer cancel()
	began, refused := time.Now(), false
	errs := b.Send(ctx)
	for _, err := range errs {
		if !bt.Definite(err) {
			flight.Unknown(flight.Deadline)
			refused = true
		}
	}
	j.pacer.observe(writing, time.Since(began), refused)
	// The limit slows the batches that follow. Waiting here would eat into this flight's deadline.
	if limit := b.RateLimit(); !refused || limit != (bt.RateLimit{}) {
		j.pacer.advise(limit)
	}
	return errs, nil
}

package job

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/row"
)

// maxFailures stops a process whose rows fail for a common cause.
const maxFailures = 10_000

// Piece is the rows that a worker is given at one time. It reads them in order, tells the piece of
// each, and returns at once with any error that the piece gives it.
type Piece struct {
	Side   Side
	Ranges []row.Range
	// Listed means that the ranges come from a list, and not from a scan's shard.
	Listed bool
	// MaxRows and MaxBytes bound the next batch. They shrink under a low rate.
	MaxRows, MaxBytes int

	worker      *worker
	due         time.Time // when it is cut short, if ever
	retry       bool
	failed      atomic.Bool
	rows, bytes int // read since the last call to Pace
	resumed     time.Time
}

func (w *worker) newPiece(side Side, ranges []row.Range) *Piece {
	p := &Piece{Side: side, Ranges: ranges, worker: w, resumed: time.Now()}
	p.MaxRows, p.MaxBytes = w.job.pacer.batch()
	return p
}

// Read counts a row that was read, whoever's it is, and reports whether it is time to call Pace.
func (p *Piece) Read(size int) bool {
	p.rows++
	p.bytes += size
	return p.rows >= p.MaxRows || p.bytes >= p.MaxBytes
}

// Pace waits until the brakes allow for the rows that were read since the last call.
func (p *Piece) Pace(ctx context.Context) error {
	if p.rows == 0 {
		return nil
	}
	pacer := p.worker.job.pacer
	pacer.observe(reading, time.Since(p.resumed), false)
	err := pacer.wait(ctx, p.rows, p.bytes)
	p.rows = 0
	p.bytes = 0
	p.resumed = time.Now()
	p.MaxRows, p.MaxBytes = pacer.batch()
	return err
}

// Pass says that every row up to and including key is durably done, and adds their counts. With an
// empty key it only adds the counts.
func (p *Piece) Pass(key string, counts jobs.Counts) error {
	w := p.worker
	if err := w.job.Mapper.Tenants.Err(); err != nil { // a row was taken for one of no tenant
		return bt.Refusal(err)
	}
	if p.retry {
		counts.Rows = 0
		counts.Bytes = 0
	}
	counts.Add(w.job.takeScanned())
	w.change(func(sh *shard) {
		sh.Counts.Add(counts)
		if key != "" && !p.retry {
			sh.Next.Key = text.Bytes(key + "\x00")
			w.estimate.first = cmp.Or(w.estimate.first, key)
		}
	})
	w.job.metric(metrics.JobRows, counts.Rows)
	w.job.metric(metrics.JobBytes, counts.Bytes)
	p.resumed = time.Now()
	if key != "" && !p.retry && w.mustYield(p.due) {
		return ErrYield
	}
	return nil
}

// mustYield reports whether the runner wants something, or the time that was given, if any, is up.
func (w *worker) mustYield(due time.Time) bool {
	return w.ask.Load() != askNothing || (!due.IsZero() && time.Now().After(due))
}

// Fail records a row that cannot be dealt with. Its key is the target's in a reset, and otherwise
// the source's. It is safe to call from another goroutine.
func (p *Piece) Fail(ctx context.Context, key, tenant string, cause error) error {
	j, side := p.worker.job, Source
	if j.spec.Kind == jobs.Reset {
		side = Target
	}
	p.failed.Store(true)
	j.Log.ErrorContext(ctx, "a row failed", "key", text.Show(key), "error", cause)
	j.metric(metrics.JobFailed, 1)
	finding := jobs.Finding{Key: key, Tenant: tenant, Reason: cause.Error()}
	isNew, err := j.Notes(failedTopic).put(ctx, storedNoteOf(finding, side))
	if isNew {
		p.worker.change(func(sh *shard) { sh.Counts.Failed++ })
	}
	if err == nil && !p.retry && j.failures.Add(1) >= maxFailures {
		err = fmt.Errorf("%w: stopping after %d of them; the last was %q: %w", jobs.ErrFailedKeys, maxFailures, key, cause)
	}
	return err
}

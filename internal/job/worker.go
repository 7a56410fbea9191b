package job

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/outlast"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/jobs"
)

// What the runner may ask of a worker. It is answered at the next checkpoint.
const (
	askNothing int32 = iota
	askSplit
	askRelease
)

// ErrYield asks a worker to return soon, so that its shard can be split, narrowed or released. It may
// pass more rows first.
var ErrYield = errors.New("the piece was cut short")

// worker works on one shard, from leasing it to letting it go.
type worker struct {
	job    *Job
	ask    atomic.Int32
	saving chan struct{} // held while the record is being written
	totals jobs.Counts   // of the job, for the conclusion

	// Set by run, for the runner to read afterwards.
	err   error
	ended *head

	mu       sync.Mutex
	stored   storedShard
	gave     int // how many of stored.Gave are on record
	estimate estimate
}

func newWorker(j *Job, s storedShard, totals jobs.Counts) *worker {
	s.Owner = j.owner
	s.Seen = j.Config.Now().UTC()
	s.Rate = j.spec.Rate
	w := &worker{job: j, stored: s, gave: len(s.Gave), totals: totals, saving: make(chan struct{}, 1)}
	w.estimate.reset(s.shard)
	return w
}

// snapshot returns the shard as far as it has come. It leaves out a split until that is on record,
// or a shard that never came to be might be leased.
func (w *worker) snapshot() storedShard {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.measure()
	now := w.stored
	now.Gave = now.Gave[:w.gave:w.gave]
	return now
}

func (w *worker) change(f func(*shard)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f(&w.stored.shard)
}

// save writes the checkpoint and renews the lease. A final save gives the lease up.
func (w *worker) save(ctx context.Context, final, done bool) error {
	select {
	case w.saving <- struct{}{}:
		defer func() { <-w.saving }()
	case <-ctx.Done():
		return ctx.Err()
	}
	w.mu.Lock()
	w.measure()
	w.stored.Counts.Add(w.job.takeScanned())
	next := w.stored
	w.mu.Unlock()
	next.Seen = w.job.Config.Now().UTC()
	next.Done = done
	if final {
		next.Owner = ""
	}
	rec, err := swap(ctx, w.job.store, next.rec, next.shard)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stored.rec = rec
	w.stored.Owner = next.Owner
	w.stored.Seen = next.Seen
	w.stored.Done = done
	w.gave = len(next.Gave)
	return nil
}

// run fails with [control.ErrConflict] if another worker has the shard.
func (w *worker) run(ctx context.Context) error {
	if err := w.saveAnyway(ctx); err != nil {
		return err
	}
	working, stop := context.WithCancelCause(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { stop(w.keep(working)) })
	err := w.work(working)
	if err != nil && working.Err() != nil {
		err = context.Cause(working)
	}
	stop(nil)
	keeper.Wait()
	if (w.ended != nil && w.ended.State != Failed) || errors.Is(err, control.ErrConflict) {
		return err
	}
	ctx, cancel := w.job.afterwards(ctx)
	defer cancel()
	saved := w.save(ctx, true, err == nil)
	if errors.Is(err, ErrYield) {
		err = nil
	}
	return cmp.Or(err, saved)
}

// saveAnyway lets a write that has begun outlast ctx a little. If it were cut off, the version of
// the record would be unknown, and the lease could not be given up.
func (w *worker) saveAnyway(ctx context.Context) error {
	lasting, cancel := outlast.By(ctx, w.job.Config.LiveTiming().WriteTimeout)
	defer cancel()
	return w.save(lasting, false, false)
}

func (w *worker) keep(ctx context.Context) error {
	for {
		if err := bt.Sleep(ctx, interval.Checkpoint(w.job.Config.LiveTiming())); err != nil {
			return err
		}
		if err := w.saveAnyway(ctx); err != nil {
			return err
		}
	}
}

// work returns nil when the shard is done, and ErrYield when it is to be released.
func (w *worker) work(ctx context.Context) error {
	side := w.snapshot().Side
	if side == ending {
		return w.conclude(ctx)
	}
	do := w.job.spec.NewWorker(w.job)
	if side == retries {
		return w.retry(ctx, do)
	}
	next, release := w.pieceReader(side, do)
	defer release()
	for {
		finished, err := next(ctx)
		if err != nil && !errors.Is(err, ErrYield) {
			return err
		}
		if finished {
			return nil
		}
		switch w.ask.Swap(askNothing) {
		case askRelease:
			return ErrYield
		case askSplit:
			if w.split() {
				if err := w.saveAnyway(ctx); err != nil {
					return err
				}
			}
		}
	}
}

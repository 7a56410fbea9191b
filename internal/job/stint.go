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
)

// What the runner may ask of a stint. It is answered at the next checkpoint.
const (
	askNothing int32 = iota
	askSplit
	askRelease
)

// ErrYield asks a worker to return soon, so that its shard can be split, narrowed or released. It may
// pass more rows first.
var ErrYield = errors.New("the piece was cut short")

// stint is one worker's time on one shard, from leasing it to letting it go.
type stint struct {
	job    *Job
	ask    atomic.Int32
	saving chan struct{} // held while the record is being written
	totals Counts        // of the job, for the conclusion

	// Set by run, for the runner to read afterwards.
	err   error
	ended *head

	mu    sync.Mutex
	slot  slot
	gave  int // how many of slot.Gave are on record
	gauge gauge
}

func newStint(j *Job, s slot, totals Counts) *stint {
	s.Owner = j.owner
	s.Seen = j.Config.Now().UTC()
	s.Rate = j.spec.Rate
	st := &stint{job: j, slot: s, gave: len(s.Gave), totals: totals, saving: make(chan struct{}, 1)}
	st.gauge.reset(s.shard)
	return st
}

// snapshot returns the shard as far as it has come. It leaves out a split until that is on record,
// or a shard that never came to be might be leased.
func (s *stint) snapshot() slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.measure()
	now := s.slot
	now.Gave = now.Gave[:s.gave:s.gave]
	return now
}

func (s *stint) change(f func(*shard)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f(&s.slot.shard)
}

// save writes the checkpoint and renews the lease. A final save gives the lease up.
func (s *stint) save(ctx context.Context, final, done bool) error {
	select {
	case s.saving <- struct{}{}:
		defer func() { <-s.saving }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	s.measure()
	next := s.slot
	s.mu.Unlock()
	next.Seen = s.job.Config.Now().UTC()
	next.Done = done
	if final {
		next.Owner = ""
	}
	rec, err := swap(ctx, s.job.store, next.rec, next.shard)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slot.rec = rec
	s.slot.Owner = next.Owner
	s.slot.Seen = next.Seen
	s.slot.Done = done
	s.gave = len(next.Gave)
	return nil
}

// run fails with [control.ErrConflict] if another worker has the shard.
func (s *stint) run(ctx context.Context) error {
	if err := s.saveAnyway(ctx); err != nil {
		return err
	}
	working, stop := context.WithCancelCause(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() { stop(s.keep(working)) })
	err := s.work(working)
	if err != nil && working.Err() != nil {
		err = context.Cause(working)
	}
	stop(nil)
	keeper.Wait()
	if (s.ended != nil && s.ended.State != Failed) || errors.Is(err, control.ErrConflict) {
		return err
	}
	ctx, cancel := s.job.afterwards(ctx)
	defer cancel()
	saved := s.save(ctx, true, err == nil)
	if errors.Is(err, ErrYield) {
		err = nil
	}
	return cmp.Or(err, saved)
}

// saveAnyway lets a write that has begun outlast ctx a little. If it were cut off, the version of
// the record would be unknown, and the lease could not be given up.
func (s *stint) saveAnyway(ctx context.Context) error {
	lasting, cancel := outlast.By(ctx, s.job.Config.Timing.WriteTimeout)
	defer cancel()
	return s.save(lasting, false, false)
}

func (s *stint) keep(ctx context.Context) error {
	for {
		if err := bt.Sleep(ctx, interval.Checkpoint(s.job.Config.Timing)); err != nil {
			return err
		}
		if err := s.saveAnyway(ctx); err != nil {
			return err
		}
	}
}

// work returns nil when the shard is done, and ErrYield when it is to be released.
func (s *stint) work(ctx context.Context) error {
	side := s.snapshot().Side
	if side == ending {
		return s.conclude(ctx)
	}
	do := s.job.spec.NewWorker(s.job)
	if side == retries {
		return s.retry(ctx, do)
	}
	for step := s.stepper(side, do); ; {
		finished, err := step(ctx)
		if err != nil && !errors.Is(err, ErrYield) {
			return err
		}
		if finished {
			return nil
		}
		switch s.ask.Swap(askNothing) {
		case askRelease:
			return ErrYield
		case askSplit:
			if s.split() {
				if err := s.saveAnyway(ctx); err != nil {
					return err
				}
			}
		}
	}
}

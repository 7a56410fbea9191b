package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/text"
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
	s.Owner, s.Seen, s.Rate = j.owner, j.Config.Now().UTC(), j.spec.Rate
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

func (s *stint) age() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.gauge.since)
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
	if next.Seen, next.Done = s.job.Config.Now().UTC(), done; final {
		next.Owner = ""
	}
	rec, err := swap(ctx, s.job.store, next.rec, next.shard)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slot.rec, s.slot.Owner, s.slot.Seen, s.slot.Done, s.gave = rec, next.Owner, next.Seen, done, len(next.Gave)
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
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		_ = bt.Sleep(lasting, s.job.Config.Timing.WriteTimeout)
		cancel()
	})()
	return s.save(lasting, false, false)
}

func (s *stint) keep(ctx context.Context) error {
	for {
		if err := bt.Sleep(ctx, s.job.Config.Timing.Lease/6); err != nil {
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
		if finished && !s.rewind() {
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

// rewind begins another pass, if one was asked for.
func (s *stint) rewind() (again bool) {
	s.change(func(sh *shard) {
		if again = sh.Again; again {
			sh.Again, sh.Repeats, sh.Next = false, sh.Repeats+1, sh.Start
			s.gauge.reset(*sh)
		}
	})
	return again
}

// split gives away the far half of what remains, if there is one.
func (s *stint) split() (ok bool) {
	s.change(func(sh *shard) {
		s.measure()
		var at position
		if at, ok = s.middle(sh); ok {
			sh.Left /= 2
			sh.Gave = append(slices.Clip(sh.Gave), shard{
				ID:   digest(sh.ID, fmt.Sprint(len(sh.Gave))),
				Side: sh.Side, Start: at, Next: at, End: sh.End, Left: sh.Left, Repeats: sh.Repeats,
			})
			sh.End = at
		}
		s.gauge.reset(*sh)
	})
	return ok
}

func (s *stint) middle(sh *shard) (position, bool) {
	if sh.Side == list { // the piece under way stays as it is, for Next.Key refers to it
		from := sh.Next.Index + listChunk
		return position{Index: max(from, (sh.Next.Index+sh.End.Index)/2)}, from < sh.End.Index
	}
	next := string(sh.Next.Key)
	if points := within(s.job.plan.Points[sh.Side], next, string(sh.End.Key)); len(points) > 0 {
		return position{Key: text.Bytes(points[len(points)/2])}, true
	}
	mid, ok := midpoint(next, s.gauge.last)
	mid = s.job.align(sh.Side, mid)
	return position{Key: text.Bytes(mid)}, ok && mid > next
}

// gauge estimates how much of a shard is left.
type gauge struct {
	since time.Time
	left  float64  // of the shard, at that time
	from  position // where it then stood
	// first is the first key passed since, and last the last key of the piece under way.
	first, last string
}

func (g *gauge) reset(sh shard) { *g = gauge{since: time.Now(), left: sh.Left, from: sh.Next} }

// measure updates the shard's Left. The caller holds the lock.
func (s *stint) measure() {
	sh, g := &s.slot.shard, &s.gauge
	var done float64
	if sh.Side == list {
		done = float64(sh.Next.Index-g.from.Index) / float64(max(sh.End.Index-g.from.Index, 1))
	} else {
		points := within(s.job.plan.Points[sh.Side], string(g.from.Key), string(sh.End.Key))
		passed, _ := slices.BinarySearch(points, string(sh.Next.Key))
		low, high := g.first, g.last
		if passed > 0 {
			low = max(low, points[passed-1])
		}
		if passed < len(points) {
			high = min(high, points[passed])
		}
		if done = float64(passed); g.first != "" {
			done += between(low, high, string(sh.Next.Key))
		}
		done /= float64(len(points) + 1)
	}
	sh.Left = min(sh.Left, g.left*(1-done))
}

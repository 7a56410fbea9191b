package dualwrite

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	syncWorkers = 8
	// maxQueuedBytes bounds the memory of waiting syncs. Past it they are dropped, which is safe:
	// the row stays dirty, or in the journal, until somebody meets its intent.
	maxQueuedBytes = 32 << 20
)

// syncer runs a proxy's background syncs. Changes to one target row are merged while they wait,
// and each row has at most one sync running. A lone change is synced at once, but changes that come
// in quick succession are gathered for a hundredth of a poll, so that they share their two reads.
type syncer struct {
	e    *engine
	wake chan struct{}

	mu       sync.Mutex
	tasks    map[string]*task // by target row: waiting, running or both
	queue    []*task          // waiting and not running, oldest first
	later    []delayed
	bytes    int
	draining bool
	// gatherUntil is when a batch that is not full may next start. One worker waits for that, and
	// meanwhile gathering is set.
	gatherUntil time.Time
	gathering   bool
}

type task struct {
	row     string
	changes []mirror.Change // not yet started
	bytes   int
	since   time.Time
	running bool
}

// delayed is a change whose write has an unknown outcome, and that settles at due.
type delayed struct {
	row    string
	change mirror.Change
	due    time.Time
}

func newSyncer(e *engine) *syncer {
	return &syncer{e: e, wake: make(chan struct{}, 1), tasks: map[string]*task{}}
}

// weight estimates the memory that a change holds.
func weight(c *mirror.Change) int {
	return 256 + 2*len(c.Key) + 48*(len(c.Intents)+len(c.Journal)) + c.Scope.Size()
}

// add queues a change of a source row whose target row is row. It never waits.
func (s *syncer) add(row string, c mirror.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.insert(row, c, time.Now())
	if !s.gathering || len(s.queue) >= mirror.SyncBatch {
		s.signal()
	}
}

func (s *syncer) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *syncer) insert(row string, c mirror.Change, since time.Time) {
	grown := weight(&c)
	if s.bytes+grown > maxQueuedBytes {
		s.e.counters.syncsDropped.Add(1)
		return
	}
	t := s.tasks[row]
	if t == nil {
		t = &task{row: row}
		s.tasks[row] = t
	}
	if len(t.changes) == 0 && !t.running {
		s.queue = append(s.queue, t)
	}
	if len(t.changes) == 0 || since.Before(t.since) {
		t.since = since
	}
	if i := slices.IndexFunc(t.changes, func(old mirror.Change) bool { return old.Key == c.Key }); i >= 0 {
		grown = -weight(&t.changes[i])
		t.changes[i].Merge(c)
		grown += weight(&t.changes[i])
	} else {
		t.changes = append(t.changes, c)
	}
	t.bytes += grown
	s.bytes += grown
}

// addLater queues a change once due has passed.
func (s *syncer) addLater(row string, c mirror.Change, due time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes+weight(&c) > maxQueuedBytes/2 {
		s.e.counters.syncsDropped.Add(1)
		return
	}
	s.later, s.bytes = append(s.later, delayed{row, c, due}), s.bytes+weight(&c)
}

// release queues the delayed changes that have settled.
func (s *syncer) release(now time.Time) {
	s.mu.Lock()
	s.later = slices.DeleteFunc(s.later, func(d delayed) bool {
		if now.After(d.due) {
			s.bytes -= weight(&d.change)
			s.insert(d.row, d.change, now)
		}
		return now.After(d.due)
	})
	s.mu.Unlock()
	s.signal()
}

// started is a change that a worker has taken.
type started struct {
	task  *task
	since time.Time
}

// take returns a batch, or else how long the caller is to wait before it calls take with gathered set.
func (s *syncer) take(gathered bool) (from []started, changes []mirror.Change, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathering = s.gathering && !gathered
	now := time.Now()
	switch {
	case len(s.queue) >= mirror.SyncBatch:
	case len(s.queue) == 0 || s.gathering:
		return nil, nil, 0
	case !gathered && now.Before(s.gatherUntil):
		s.gathering = true
		return nil, nil, s.gatherUntil.Sub(now)
	}
	s.gatherUntil = now.Add(s.e.Config.Timing.Poll / 100)
	for len(s.queue) > 0 && len(changes) < mirror.SyncBatch {
		t := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		for range t.changes {
			from = append(from, started{t, t.since})
		}
		changes = append(changes, t.changes...)
		s.bytes -= t.bytes
		t.changes, t.bytes, t.running = nil, 0, true
	}
	if len(s.queue) > 0 {
		s.signal()
	}
	return from, changes, 0
}

// finish puts back what may succeed later, and lets the rows be synced again.
func (s *syncer) finish(from []started, changes []mirror.Change, errs []error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, err := range errs {
		switch {
		case err == nil:
		case bt.Transient(err) && (!s.draining || err == mirror.ErrContended): //nolint:errorlint // never wrapped
			s.insert(from[i].task.row, changes[i], from[i].since)
		default:
			s.e.counters.syncsDropped.Add(1)
		}
	}
	for _, f := range from {
		switch t := f.task; {
		case !t.running:
		case len(t.changes) > 0:
			t.running, s.queue = false, append(s.queue, t)
		default:
			t.running = false
			delete(s.tasks, t.row)
		}
	}
}

func (s *syncer) work(ctx context.Context) {
	timing := s.e.Config.Timing
	pause := bt.NewBackoff(timing.Poll/20, 2*timing.Poll)
	for ctx.Err() == nil {
		from, changes, wait := s.take(false)
		if wait > 0 && bt.Sleep(ctx, wait) == nil {
			from, changes, _ = s.take(true)
		}
		if len(changes) == 0 {
			select {
			case <-s.wake:
			case <-ctx.Done():
			}
			continue
		}
		errs := s.sync(ctx, changes)
		s.finish(from, changes, errs)
		if slices.ContainsFunc(errs, func(err error) bool { return bt.Transient(err) && err != mirror.ErrContended }) { //nolint:errorlint // never wrapped
			_ = bt.Sleep(ctx, pause.NextBackOff()) // the loop checks ctx
		} else {
			pause.Reset()
		}
	}
}

// sync leaves out tenants that have been rolled back to pending, whose target no longer matters.
func (s *syncer) sync(ctx context.Context, changes []mirror.Change) []error {
	view, errs := s.e.Member.View(), make([]error, len(changes))
	var wanted []mirror.Change
	var at []int
	for i, c := range changes {
		if tenant, fits := s.e.Tenants.Of(c.Key); !fits || view.Rung(tenant) > tenants.RungPending {
			wanted, at = append(wanted, c), append(at, i)
		}
	}
	for j, err := range s.e.Sync(ctx, wanted) {
		errs[at[j]] = err
		if mirror.Stuck(err) {
			s.e.stuck(wanted[j].Key, err)
		}
		if err != nil && !bt.Transient(err) && ctx.Err() == nil {
			s.e.warn(&s.e.counters.warnedSync, "a row cannot be synced", "key", wanted[j].Key, "error", message(err))
		}
	}
	return errs
}

// drain waits until nothing is queued or running. From now on a sync that fails is dropped.
func (s *syncer) drain(ctx context.Context) {
	timing := s.e.Config.Timing
	ctx, cancel := context.WithTimeout(ctx, timing.Settle()+timing.WriteTimeout)
	defer cancel()
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	for pause := bt.NewBackoff(timing.Poll/500, timing.Poll/10); s.queued() > 0; {
		if bt.Sleep(ctx, pause.NextBackOff()) != nil {
			return
		}
	}
}

func (s *syncer) queued() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.tasks) + len(s.later)
}

// lag returns how long the sync at the front of the queue has waited.
func (s *syncer) lag() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return 0
	}
	return time.Since(s.queue[0].since)
}

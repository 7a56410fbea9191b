package rowsync

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	syncWorkers = 8
	// maxQueuedBytes bounds the memory of waiting syncs. Past it they are dropped, which is safe:
	// the row stays dirty, or in the journal, until somebody meets its intent.
	maxQueuedBytes = 32 << 20
	// maxReplayingBytes is how much may be queued before changes give up their replays, which are most of their size.
	maxReplayingBytes = maxQueuedBytes / 2
)

// Queue runs a proxy's background syncs. Changes to one target row are merged while they wait,
// and each row has at most one sync running. A lone change is synced at once, but changes that come
// in quick succession are gathered for a hundredth of a poll, so that they share their two reads.
type Queue struct {
	cfg      *config.Config
	syncer   *Syncer // set by Run
	observer *observe.Observer
	wake     chan struct{}
	// nextCrowdCheck is in Unix nanoseconds.
	nextCrowdCheck atomic.Int64

	mu       sync.Mutex
	tasks    map[string]*task // by target row: waiting, running or both
	queue    []*task          // waiting and not running, oldest first
	later    []delayed
	hot      hotRows
	bytes    int
	draining bool
	// gatherUntil is when a batch that is not full may next start. One worker waits for that, and
	// meanwhile gathering is set.
	gatherUntil time.Time
	gathering   bool
}

type task struct {
	row     string
	changes []Change // not yet started
	bytes   int
	since   time.Time
	running bool
}

// delayed is a change whose write has an unknown outcome, and that settles at due.
type delayed struct {
	row    string
	change Change
	due    time.Time
}

// NewQueue returns a queue whose syncs wait until [Queue.Run].
func NewQueue(cfg *config.Config, observer *observe.Observer) *Queue {
	return &Queue{
		cfg: cfg, observer: observer, wake: make(chan struct{}, 1), tasks: map[string]*task{},
		hot: hotRows{},
	}
}

// weight estimates the memory that a change holds.
func weight(c *Change) int {
	return 256 + 2*len(c.Key) + 48*(len(c.Intents)+len(c.Journal)) + c.Scope.Size() + c.Shortcut.size()
}

// Add queues changes of source rows whose target row is row. It never waits.
func (q *Queue) Add(row string, changes ...Change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for _, c := range changes {
		q.insert(row, c, now)
	}
	if !q.gathering || len(q.queue) >= BatchSize {
		q.signal()
	}
}

func (q *Queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *Queue) insert(row string, c Change, since time.Time) {
	if q.bytes+weight(&c) > maxReplayingBytes {
		c.Shortcut.Replay = nil
	}
	grown := weight(&c)
	if q.bytes+grown > maxQueuedBytes {
		q.observer.SyncDropped()
		return
	}
	t := q.tasks[row]
	if t == nil {
		t = &task{row: row}
		q.tasks[row] = t
	}
	if len(t.changes) == 0 && !t.running {
		q.enqueue(t)
	}
	if len(t.changes) == 0 || since.Before(t.since) {
		t.since = since
	}
	if i := slices.IndexFunc(t.changes, func(old Change) bool { return old.Key == c.Key }); i >= 0 {
		grown = -weight(&t.changes[i])
		t.changes[i].Merge(c)
		grown += weight(&t.changes[i])
	} else {
		t.changes = append(t.changes, c)
	}
	t.bytes += grown
	q.bytes += grown
}

// enqueue puts a task in line: at once, or if its row is hot, after that row's pause.
func (q *Queue) enqueue(t *task) {
	wait := q.hot.wait(t.row)
	if wait <= 0 {
		q.queue = append(q.queue, t)
		return
	}
	time.AfterFunc(wait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.queue = append(q.queue, t)
		q.signal()
	})
}

// AddLater queues a change once due has passed.
func (q *Queue) AddLater(row string, c Change, due time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes+weight(&c) > maxQueuedBytes/2 {
		q.observer.SyncDropped()
		return
	}
	q.later = append(q.later, delayed{row, c, due})
	q.bytes += weight(&c)
}

// Release queues the delayed changes that have settled.
func (q *Queue) Release(now time.Time) {
	q.mu.Lock()
	q.later = slices.DeleteFunc(q.later, func(d delayed) bool {
		if now.After(d.due) {
			q.bytes -= weight(&d.change)
			q.insert(d.row, d.change, now)
		}
		return now.After(d.due)
	})
	q.hot.forget(now.Add(-interval.HotRowMemory(q.cfg.LiveTiming())))
	q.mu.Unlock()
	q.signal()
}

// started is a change that a worker has taken.
type started struct {
	task  *task
	since time.Time
}

// take returns a batch, or else how long the caller is to wait before it calls take with gathered set.
func (q *Queue) take(gathered bool) (from []started, changes []Change, wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.gathering = q.gathering && !gathered
	now := time.Now()
	switch {
	case len(q.queue) >= BatchSize:
	case len(q.queue) == 0 || q.gathering:
		return nil, nil, 0
	case !gathered && now.Before(q.gatherUntil):
		q.gathering = true
		return nil, nil, q.gatherUntil.Sub(now)
	}
	q.gatherUntil = now.Add(interval.SyncGathering(q.cfg.LiveTiming()))
	for len(q.queue) > 0 && len(changes) < BatchSize {
		t := q.queue[0]
		q.queue[0], q.queue = nil, q.queue[1:]
		for i := range t.changes {
			from = append(from, started{t, t.since})
			if q.hot.has(t.row) {
				t.changes[i].Shortcut = Shortcut{}
			}
		}
		changes = append(changes, t.changes...)
		q.bytes -= t.bytes
		t.changes = nil
		t.bytes = 0
		t.running = true
	}
	if len(q.queue) > 0 {
		q.signal()
	}
	return from, changes, 0
}

// finish puts back what may succeed later, and lets the rows be synced again.
func (q *Queue) finish(from []started, changes []Change, errs []error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, err := range errs {
		switch {
		case err == nil:
		case bt.Transient(err) && (!q.draining || err == ErrContended): //nolint:errorlint // never wrapped
			changes[i].Shortcut = Shortcut{}
			q.insert(from[i].task.row, changes[i], from[i].since)
		default:
			q.observer.SyncDropped()
		}
	}
	for i, f := range from {
		t := f.task
		if !t.running {
			continue
		}
		t.running = false
		q.noteRace(t.row, changes[i].Key, errs[i])
		if len(t.changes) > 0 {
			q.enqueue(t)
		} else {
			delete(q.tasks, t.row)
		}
	}
}

// Run syncs what is queued until ctx ends.
func (q *Queue) Run(ctx context.Context, syncer *Syncer) {
	q.syncer = syncer
	var workers sync.WaitGroup
	for range syncWorkers {
		workers.Go(func() { q.work(ctx) })
	}
	workers.Wait()
}

func (q *Queue) work(ctx context.Context) {
	timing := q.cfg.LiveTiming()
	pause := bt.NewBackoff(interval.SyncBackoff(timing))
	for ctx.Err() == nil {
		from, changes, wait := q.take(false)
		if wait > 0 && bt.Sleep(ctx, wait) == nil {
			from, changes, _ = q.take(true)
		}
		if len(changes) == 0 {
			select {
			case <-q.wake:
			case <-ctx.Done():
			}
			continue
		}
		errs := q.sync(ctx, changes)
		q.finish(from, changes, errs)
		if slices.ContainsFunc(errs, isOutage) {
			_ = bt.Sleep(ctx, pause.NextBackOff()) // the loop checks ctx
		} else {
			pause.Reset()
		}
	}
}

func isOutage(err error) bool { return bt.Transient(err) && !errors.Is(err, ErrContended) }

// sync leaves out tenants that have been rolled back to pending, whose target no longer matters. It makes one
// round: a row that loses comes back after its pause, and holds up no other meanwhile.
func (q *Queue) sync(ctx context.Context, changes []Change) []error {
	view, errs := q.syncer.lease.View(), make([]error, len(changes))
	var wanted []Change
	var at []int
	for i, c := range changes {
		if tenant, fits := q.syncer.mapper.Tenants.Of(c.Key); !fits || view.Rung(tenant) > tenants.RungPending {
			wanted = append(wanted, c)
			at = append(at, i)
		}
	}
	for j, err := range q.syncer.syncWithin(ctx, wanted, 1) {
		errs[at[j]] = err
		if errors.Is(err, ErrContended) {
			q.checkCrowd(ctx, wanted[j].Key)
		}
		if Stuck(err) {
			q.observer.Stuck(view.State, wanted[j].Key, err)
		}
		if err != nil && !bt.Transient(err) && ctx.Err() == nil {
			q.observer.Warn("a row cannot be synced", "key", wanted[j].Key, "error", bt.Message(err))
		}
	}
	return errs
}

// Drain waits until nothing is queued or running, or ctx ends. From now on a sync that fails is dropped. It does not
// wait for writes in doubt, which keep their intents.
func (q *Queue) Drain(ctx context.Context) {
	q.mu.Lock()
	q.draining = true
	q.mu.Unlock()
	for pause := bt.NewBackoff(interval.RowBackoff(q.cfg.LiveTiming())); q.busy(); {
		if bt.Sleep(ctx, pause.NextBackOff()) != nil {
			return
		}
	}
}

func (q *Queue) busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.tasks) > 0
}

// Queued counts the rows that wait or are being synced.
func (q *Queue) Queued() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.tasks) + len(q.later)
}

// Lag returns how long the sync at the front of the queue has waited.
func (q *Queue) Lag() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queue) == 0 {
		return 0
	}
	return time.Since(q.queue[0].since)
}

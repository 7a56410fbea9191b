package rowsync

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
)

const (
	// maxQueuedBytes bounds the memory of syncs that wait or run. Past it they are left to the journal.
	maxQueuedBytes = 32 << 20
	// maxReplayingBytes is how much may be queued before changes give up their replays, which are most of their size.
	maxReplayingBytes = maxQueuedBytes / 2
)

// Queue runs a proxy's background syncs. Changes to one target row are merged while they wait,
// and each row has at most one sync running. A lone change is synced at once, but changes that come
// in quick succession are gathered for a hundredth of a poll, so that they share their two reads.
//
// lane.go says whose turn it is, dispatch.go starts the syncs, stall.go deals with those that hang, outcome.go puts
// back those that fail, and notes.go keeps a backlog from being lost.
type Queue struct {
	cfg      *config.Config
	syncer   *Syncer // set by Run
	observer *observe.Observer
	wake     chan struct{}
	// nextCrowdCheck is in Unix nanoseconds.
	nextCrowdCheck atomic.Int64

	mu     sync.Mutex
	tasks  map[string]*task // by target row: waiting, running or both
	lanes  map[observe.Owner]*lane
	turns  []*lane
	parked map[*lane]*time.Timer
	later  []delayed
	hot    hotRows
	book   notebook
	pace   pace
	bytes  int
	// ready counts the tasks in the lines of the turns.
	ready int
	// A task that has started is either running or stalled.
	running, stalled int
	draining         bool
	// gatherUntil is when a batch that is not full may next start. While Run waits for that, gathering is set.
	gatherUntil time.Time
	gathering   bool
}

// task is all that the queue has for one target row.
type task struct {
	row     string
	lane    *lane
	changes []Change // not yet started
	syncing []Change // nil unless it has started, and then never modified
	bytes   int
	// since is when its oldest change came, and latest when the oldest of those not yet started did.
	since, latest time.Time
	failures      int           // rounds in a row, lost races aside
	notes         []meta.Intent // what the queue has put in the journal for it

	// Of the current round.
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Time
	starts  int
	alone   bool // it shares no call
	// A sync that takes long is either stalled, and runs on, or cut short.
	stalled, cut bool
	watch        *time.Timer
}

// add merges a change into those that wait, and returns by how much they have grown.
func (t *task) add(c Change) (grown int) {
	i := slices.IndexFunc(t.changes, func(old Change) bool { return old.Key == c.Key })
	if i < 0 {
		t.changes = append(t.changes, c)
		return weight(&c)
	}
	before := weight(&t.changes[i])
	t.changes[i].Merge(c)
	return weight(&t.changes[i]) - before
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
		lanes: map[observe.Owner]*lane{}, parked: map[*lane]*time.Timer{}, hot: hotRows{},
		book: notebook{wake: make(chan struct{}, 1), unnoted: map[*task]struct{}{}},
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
}

func (q *Queue) insert(row string, c Change, now time.Time) {
	if q.bytes+weight(&c) > maxReplayingBytes {
		c.Shortcut.Replay = nil
	}
	t, known := q.tasks[row]
	if !known {
		t = &task{row: row, lane: q.laneOf(c.Key), since: now}
	}
	if !q.hasRoom(t.lane, weight(&c)) {
		q.leave(c)
		return
	}
	if len(t.changes) == 0 {
		t.latest = now
	}
	q.grow(t, t.add(c))
	if len(c.Intents) > 0 {
		q.book.unnoted[t] = struct{}{}
	}
	if q.farBehind() {
		signal(q.book.wake)
	}
	if !known {
		q.tasks[row] = t
		q.lanes[t.lane.owner] = t.lane
		t.lane.tasks++
		q.enqueue(t)
	}
}

// laneOf returns the lane of a source row, which is new if its tenant has no task.
func (q *Queue) laneOf(key string) *lane {
	owner := q.observer.OwnerOf(key)
	if l := q.lanes[owner]; l != nil {
		return l
	}
	return &lane{owner: owner}
}

func (q *Queue) grow(t *task, bytes int) {
	t.bytes += bytes
	t.lane.bytes += bytes
	q.bytes += bytes
}

// reweigh accounts for a task that has only waiting changes left.
func (q *Queue) reweigh(t *task) {
	bytes := 0
	for i := range t.changes {
		bytes += weight(&t.changes[i])
	}
	q.grow(t, bytes-t.bytes)
}

// remove forgets a task that has nothing left to sync.
func (q *Queue) remove(t *task) {
	for i, note := range t.notes {
		q.clearLater(note.Key, t.notes[i:i+1])
	}
	delete(q.tasks, t.row)
	delete(q.book.unnoted, t)
	t.lane.tasks--
	if t.lane.tasks == 0 {
		delete(q.lanes, t.lane.owner)
	}
}

// enqueue puts a task in line: at once, or after a pause if its row is hot or keeps failing.
func (q *Queue) enqueue(t *task) {
	wait := q.hot.wait(t.row)
	if t.failures > 0 && t.alone {
		first, longest := interval.SyncBackoff(q.cfg.LiveTiming())
		wait = max(wait, min(first<<min(t.failures-1, 16), longest))
	}
	if wait <= 0 {
		q.line(t)
		return
	}
	time.AfterFunc(wait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.line(t)
	})
}

// AddLater queues a change once due has passed.
func (q *Queue) AddLater(row string, c Change, due time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.draining || q.bytes+weight(&c) > maxQueuedBytes/2 {
		q.leave(c)
		return
	}
	q.later = append(q.later, delayed{row, c, due})
	q.bytes += weight(&c)
}

// Release queues the delayed changes that have settled, and has those noted that have waited long. Call it once a poll.
func (q *Queue) Release(now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.later = slices.DeleteFunc(q.later, func(d delayed) bool {
		if now.After(d.due) {
			q.bytes -= weight(&d.change)
			q.insert(d.row, d.change, now)
		}
		return now.After(d.due)
	})
	q.hot.forget(now.Add(-interval.HotRowMemory(q.cfg.LiveTiming())))
	if len(q.book.unnoted) > 0 {
		signal(q.book.wake)
	}
}

// Drain waits until nothing is queued or running, or ctx ends. From now on it leaves to the journal each sync that
// fails or is slow, and the writes in doubt.
func (q *Queue) Drain(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	q.mu.Lock()
	q.draining = true
	q.book.failing = false // the journal gets one more try
	for _, d := range q.later {
		q.bytes -= weight(&d.change)
		q.leave(d.change)
	}
	q.later = nil
	for l := range q.parked {
		q.unpark(l)
	}
	q.mu.Unlock()
	for pause := bt.NewBackoff(interval.RowBackoff(q.cfg.LiveTiming())); q.busy(); {
		signal(q.book.wake)
		if bt.Sleep(ctx, pause.NextBackOff()) != nil {
			return
		}
	}
}

func (q *Queue) busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.tasks) > 0 || q.book.busy()
}

// Queued counts the rows that wait or are being synced.
func (q *Queue) Queued() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.tasks) + len(q.later)
}

// Lag returns how long the oldest change has waited to be synced.
func (q *Queue) Lag() (lag time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for _, t := range q.tasks {
		lag = max(lag, now.Sub(t.since))
	}
	return lag
}

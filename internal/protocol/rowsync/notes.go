package rowsync

import (
	"context"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// Only its own proxy knows of a dirty row, short of a scan of the target. So a proxy that falls behind, has no room,
// or is closing *notes* its rows in the journal. There the gates see them, and any proxy syncs them once their intents
// have expired, whatever has become of this one.
//
// A note is a copy of the row's latest intent, and asks only for a sync, which is always allowed. No invariant rests
// on it: without it, the row is read from the source until somebody meets its intent.

const (
	// longBacklog is the number of rows in line past which they are noted at once: a third of a second's syncs.
	longBacklog = 8192
	// maxUnsentBytes bounds the memory of what waits to be put in the journal, and of what waits to be taken out.
	maxUnsentBytes = 16 << 20
	// noteBatch is how many notes one call takes.
	noteBatch = 4096
	// maxTaskNotes bounds the notes that a task will clear. The drain sees to any others.
	maxTaskNotes = 256
)

// notebook is the queue's business with the journal. It is guarded by the queue's lock.
type notebook struct {
	wake chan struct{}
	// unnoted holds the tasks with an intent that the journal has not been told of.
	unnoted map[*task]struct{}
	// left is the notes of changes that the queue has given up.
	left      []meta.Intent
	leftBytes int
	// synced is what can be taken out of the journal.
	synced      []journal.Row
	syncedBytes int
	// awaited, if set, asks for every task to be noted, and is closed once that has been tried.
	awaited chan struct{}
	// noting and clearing are set while calls are under way, and failing if the last ones failed.
	noting, clearing, failing bool
}

func noteWeight(key string) int { return 64 + len(key) }

// noteOf returns the note for a change, if it needs one. When that has expired, so have its other intents.
func noteOf(c *Change) (note meta.Intent, needed bool) {
	if len(c.Intents) == 0 {
		return note, false
	}
	note = slices.MaxFunc(c.Intents, func(a, b meta.Intent) int { return a.Deadline().Compare(b.Deadline()) })
	return note, !slices.Contains(c.Journal, note)
}

// leave leaves a change to the journal's drain.
func (q *Queue) leave(c Change) {
	c.endSpans(context.Canceled)
	note, needed := noteOf(&c)
	switch {
	case needed:
		q.leaveNote(note)
		signal(q.book.wake)
	case len(c.Journal) == 0:
		q.observer.SyncDropped()
	}
}

func (q *Queue) leaveNote(note meta.Intent) {
	b := &q.book
	if b.leftBytes+noteWeight(note.Key) > maxUnsentBytes {
		q.observer.SyncDropped()
		return
	}
	b.left = append(b.left, note)
	b.leftBytes += noteWeight(note.Key)
}

// clearLater has the intents of a row that has been synced taken out of the journal. Failing that, the drain does it.
func (q *Queue) clearLater(key string, intents []meta.Intent) {
	b := &q.book
	weight := len(intents) * noteWeight(key)
	if weight == 0 || b.syncedBytes+weight > maxUnsentBytes {
		return
	}
	b.synced = append(b.synced, journal.Row{Key: key, Intents: intents})
	b.syncedBytes += weight
	signal(b.wake)
}

// clearNotes has the notes of a change that has been synced taken out of the journal. That cannot wait until its task
// is removed, as the task of a busy row never is.
func (q *Queue) clearNotes(t *task, c *Change) {
	t.notes = slices.DeleteFunc(t.notes, func(note meta.Intent) bool {
		synced := note.Key == c.Key && slices.Contains(c.Intents, note)
		if synced {
			q.clearLater(note.Key, []meta.Intent{note})
		}
		return synced
	})
}

// keepNotes makes all of the queue's calls to the journal, so that no note is cleared before it has been written.
func (q *Queue) keepNotes(ctx context.Context) {
	pause := bt.NewBackoff(interval.SyncBackoff(q.cfg.LiveTiming()))
	for {
		select {
		case <-q.book.wake:
		case <-ctx.Done():
			return
		}
		written := q.writeNotes(ctx)
		cleared := q.clearSynced(ctx)
		if written && cleared {
			pause.Reset()
		} else if bt.Sleep(ctx, pause.NextBackOff()) == nil {
			signal(q.book.wake)
		}
	}
}

// dueNotes takes the notes to be written, and the task of each, if it has one.
func (q *Queue) dueNotes() (notes []meta.Intent, of []*task, awaited chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	b := &q.book
	notes = b.left
	of = make([]*task, len(notes))
	b.left = nil
	b.leftBytes = 0
	age := interval.Backlogged(q.cfg.LiveTiming())
	if q.draining {
		age = interval.Stalled(q.cfg.LiveTiming())
	}
	awaited = b.awaited
	b.awaited = nil
	all := awaited != nil || q.farBehind()
	now := time.Now()
	for t := range b.unnoted {
		// A hot row waits by design, and has other proxies syncing it.
		if !all && (now.Sub(t.since) < age || (q.hot.has(t.row) && !q.draining)) {
			continue
		}
		delete(b.unnoted, t)
		for _, c := range slices.Concat(t.syncing, t.changes) {
			if note, needed := noteOf(&c); needed {
				t.remember(note)
				notes = append(notes, note)
				of = append(of, t)
			}
		}
	}
	b.noting = len(notes) > 0
	return notes, of, awaited
}

func (t *task) remember(note meta.Intent) {
	if len(t.notes) < maxTaskNotes && !slices.Contains(t.notes, note) {
		t.notes = append(t.notes, note)
	}
}

// writeNotes reports whether the journal took all that was due.
func (q *Queue) writeNotes(ctx context.Context) (ok bool) {
	notes, of, awaited := q.dueNotes()
	if awaited != nil {
		defer close(awaited)
	}
	if len(notes) == 0 {
		return true
	}
	var failed []int
	next := 0
	for ; next < len(notes) && len(failed) == 0; next += noteBatch {
		limited, cancel := context.WithTimeout(ctx, q.cfg.LiveTiming().WriteTimeout)
		for i, res := range q.syncer.journal.Add(limited, notes[next:min(next+noteBatch, len(notes))]) {
			if res.Err != nil {
				failed = append(failed, next+i)
			}
		}
		cancel()
	}
	for ; next < len(notes); next++ {
		failed = append(failed, next)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, i := range failed {
		switch t := of[i]; {
		case t != nil && q.tasks[t.row] == t:
			q.book.unnoted[t] = struct{}{}
		case t == nil:
			q.leaveNote(notes[i])
		}
	}
	q.book.noting = false
	q.book.failing = len(failed) > 0
	return len(failed) == 0
}

// clearSynced reports whether it took all that has been synced out of the journal.
func (q *Queue) clearSynced(ctx context.Context) (ok bool) {
	b := &q.book
	q.mu.Lock()
	rows := b.synced
	b.synced = nil
	b.syncedBytes = 0
	b.clearing = len(rows) > 0
	q.mu.Unlock()
	if len(rows) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, q.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	err := q.syncer.journal.ClearAll(ctx, rows)
	q.mu.Lock()
	defer q.mu.Unlock()
	b.clearing = false
	b.failing = err != nil
	if err != nil {
		for _, r := range rows {
			q.clearLater(r.Key, r.Intents)
		}
	}
	return err == nil
}

// AwaitNotes has a long backlog noted now, and waits a moment for that. So when a large bulk write is answered, the
// gates know of its rows, and they outlive this proxy. added is how many rows that write has queued.
func (q *Queue) AwaitNotes(ctx context.Context, added int) {
	b := &q.book
	q.mu.Lock()
	due := max(q.ready, added) > longBacklog && !b.failing
	if due && b.awaited == nil {
		b.awaited = make(chan struct{})
	}
	noted := b.awaited
	q.mu.Unlock()
	if !due {
		return
	}
	signal(b.wake)
	select {
	case <-noted:
	case <-ctx.Done():
	case <-time.After(interval.Backlogged(q.cfg.LiveTiming())):
	}
}

// farBehind reports whether there are enough rows in line to note them however young, and enough to fill a call.
func (q *Queue) farBehind() bool { return q.ready > longBacklog && len(q.book.unnoted) >= noteBatch }

// busy reports whether anything is still to be sent to a journal that takes it.
func (b *notebook) busy() bool {
	return !b.failing && (b.noting || b.clearing || len(b.left) > 0 || len(b.synced) > 0)
}

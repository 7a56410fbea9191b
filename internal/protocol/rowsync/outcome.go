package rowsync

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// finish ends a task's one round.
func (q *Queue) finish(ctx context.Context, t *task, errs []error) {
	key := t.syncing[0].Key
	q.settle(t, errs)
	if errors.Is(errs[0], ErrContended) {
		q.checkCrowd(ctx, key)
	}
}

// settle puts back what may succeed later, and lets the row be synced again.
func (q *Queue) settle(t *task, errs []error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	changes := t.syncing
	q.vacate(t)
	failed := false
	for i, err := range errs {
		c := changes[i]
		switch {
		case err == nil:
			q.clearLater(c.Key, c.Journal)
			q.clearNotes(t, &c)
			c.endSpans(nil)
		case errors.Is(err, errUnwanted):
			c.endSpans(nil)
		case errors.Is(err, ErrContended):
			q.putBack(t, c)
		case !t.alone || ((bt.Transient(err) || t.cut) && !q.draining):
			failed = true
			q.putBack(t, c)
		case bt.Transient(err) || t.cut:
			t.notes = nil
			q.leave(c)
		default:
			t.notes = nil
			q.observer.SyncDropped()
			c.endSpans(err)
		}
	}
	if errs[0] == nil {
		t.since = t.latest
		q.noteDuration(time.Since(t.started))
	}
	q.noteRace(t.row, changes[0].Key, errs[0])
	q.noteOutcome(t, failed)
	q.reweigh(t)
	if len(t.changes) > 0 {
		q.enqueue(t)
	} else {
		q.remove(t)
	}
}

// vacate gives back the place of a task whose round is over.
func (q *Queue) vacate(t *task) {
	t.watch.Stop()
	t.cancel()
	t.syncing = nil
	if t.stalled {
		t.stalled = false
		t.lane.stalled--
		q.stalled--
		return
	}
	t.lane.running--
	q.running--
	if q.ready > 0 && (!q.gathering || maxRunning-q.running >= BatchSize) {
		signal(q.wake)
	}
}

func (q *Queue) putBack(t *task, c Change) {
	c.Shortcut = Shortcut{}
	t.add(c)
}

// noteOutcome holds a failure against a tenant only if its row was synced alone.
func (q *Queue) noteOutcome(t *task, failed bool) {
	if !failed {
		t.failures = 0
		q.answered(t.lane)
		return
	}
	t.failures++
	if t.alone {
		t.lane.strike()
	}
}

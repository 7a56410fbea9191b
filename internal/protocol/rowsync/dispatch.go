package rowsync

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/tenants"
)

// maxRunning is how many target rows are synced at a time: enough for 25,000 a second, at three calls of 5 ms each.
const maxRunning = 384

// Run syncs what is queued until ctx ends.
func (q *Queue) Run(ctx context.Context, syncer *Syncer) {
	q.mu.Lock()
	q.syncer = syncer
	q.mu.Unlock()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { q.keepNotes(ctx) })
	for ctx.Err() == nil {
		batch, patience, wait := q.take(ctx)
		var gathered <-chan time.Time
		if wait > 0 {
			gathered = time.After(wait)
		}
		if len(batch) == 0 {
			select {
			case <-q.wake:
			case <-gathered:
			case <-ctx.Done():
			}
			continue
		}
		var together []*task
		for _, t := range batch {
			if t.alone {
				running.Go(func() { q.syncAlone(ctx, t) })
			} else {
				together = append(together, t)
			}
		}
		if len(together) > 0 {
			running.Go(func() { q.syncTogether(ctx, together, patience) })
		}
	}
}

// take starts a batch of tasks, which stall after patience. Or else it may say how long to wait for one.
func (q *Queue) take(ctx context.Context) (batch []*task, patience, wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	timing := q.cfg.LiveTiming()
	now := time.Now()
	room := min(BatchSize, maxRunning-q.running)
	due := min(q.ready, room)
	q.gathering = due > 0 && due < BatchSize && now.Before(q.gatherUntil)
	if q.gathering {
		return nil, 0, q.gatherUntil.Sub(now)
	}
	patience = q.patience()
	for changes := 0; changes < BatchSize && len(batch) < room; {
		t := q.nextTask()
		if t == nil {
			break
		}
		q.start(ctx, t, patience)
		batch = append(batch, t)
		changes += len(t.syncing)
	}
	if len(batch) > 0 {
		q.gatherUntil = now.Add(interval.SyncGathering(timing))
	}
	if len(batch) == 1 {
		batch[0].alone = true
	}
	return batch, patience, 0
}

// start moves a task's changes from waiting to syncing.
func (q *Queue) start(ctx context.Context, t *task, patience time.Duration) {
	if q.hot.has(t.row) {
		for i := range t.changes {
			t.changes[i].Shortcut = Shortcut{}
		}
	}
	t.syncing = t.changes
	t.changes = nil
	t.alone = t.failures > 0 || t.lane.troubled() || t.row == ""
	t.ctx, t.cancel = context.WithCancel(ctx)
	t.cut = false
	t.started = time.Now()
	t.lane.running++
	q.running++
	q.watch(t, patience)
}

// wanted returns the changes that a task is to sync. It leaves out tenants that have been rolled back to pending,
// whose target no longer matters, and the journal's intents, which are cleared in bulk afterwards.
func (q *Queue) wanted(t *task) (changes []Change, at []int) {
	view := q.syncer.lease.View()
	for i, c := range t.syncing {
		if tenant, fits := q.syncer.mapper.Tenants.Of(c.Key); !fits || view.Rung(tenant) > tenants.RungPending {
			c.Journal = nil
			changes = append(changes, c)
			at = append(at, i)
		}
	}
	return changes, at
}

// errUnwanted is the outcome of a change that [Queue.wanted] left out.
var errUnwanted = errors.New("the tenant is pending")

func (q *Queue) syncAlone(ctx context.Context, t *task) {
	changes, at := q.wanted(t)
	errs := slices.Repeat([]error{errUnwanted}, len(t.syncing))
	for i, err := range q.syncer.syncWithin(t.ctx, changes, 1) {
		errs[at[i]] = err
		if Stuck(err) {
			q.observer.Stuck(q.syncer.lease.View().State, changes[i].Key, err)
		}
		if err != nil && !bt.Transient(err) && t.ctx.Err() == nil {
			q.observer.Warn("a row cannot be synced", "key", changes[i].Key, "error", bt.Message(err))
		}
	}
	q.finish(ctx, t, errs)
}

// syncTogether syncs tasks that share their reads. Each has rows of one tenant, so it is wanted whole or not at all.
func (q *Queue) syncTogether(ctx context.Context, batch []*task, patience time.Duration) {
	finish := func(t *task, err error) { q.finish(ctx, t, slices.Repeat([]error{err}, len(t.syncing))) }
	var parts []part
	for _, t := range batch {
		wanted, _ := q.wanted(t)
		if len(wanted) == 0 {
			finish(t, errUnwanted)
			continue
		}
		parts = append(parts, part{ctx: t.ctx, changes: wanted, ended: func(err error) { finish(t, err) }})
	}
	// A call that they share ends before they stall, which would count against all of their tenants.
	q.syncer.syncTogether(ctx, parts, patience*3/5)
}

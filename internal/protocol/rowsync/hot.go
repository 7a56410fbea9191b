package rowsync

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/tenants"
)

// hotRows spaces out a proxy's syncs of the target rows for which other syncs compete.
//
// Of the syncs of one row that overlap, all but one lose. If each tried again at once, a row that fifty proxies write
// would cost dozens of calls a write. So each loss doubles the row's pause between syncs, and each win shortens it.
// The changes that come meanwhile share the next sync, and such a row is dirty nearly all the time in any case.
type hotRows map[string]heat

type heat struct {
	pause time.Duration
	next  time.Time // when the row may be synced again
}

// noteRace notes whether the sync of a source row won or lost its target row. Pauses stay short once somebody may
// be waiting for the row to be clean: a write at stop-write, or the closing of this proxy.
func (q *Queue) noteRace(row, key string, err error) {
	lost := errors.Is(err, ErrContended)
	if !lost && !q.hot.has(row) {
		return
	}
	first, longest := interval.HotRowPause(q.cfg.LiveTiming())
	tenant, _ := q.syncer.mapper.Tenants.Of(key)
	if q.draining || q.syncer.lease.View().Rung(tenant) >= tenants.RungHandover {
		_, longest = interval.ConflictBackoff(q.cfg.LiveTiming())
	}
	q.hot.note(row, lost, first, longest)
}

// note records how a sync of row ended. Its pause stays between first and longest, and below that it is no longer hot.
func (h hotRows) note(row string, lost bool, first, longest time.Duration) {
	pause := h[row].pause * 2 / 3
	if lost {
		pause = max(2*h[row].pause, first)
	}
	pause = min(pause, longest)
	if pause < first || pause <= 0 {
		delete(h, row)
		return
	}
	h[row] = heat{pause: pause, next: time.Now().Add(pause/2 + rand.N(pause))}
}

// has reports whether row is hot, so that a row claim on it is unlikely to stand.
func (h hotRows) has(row string) bool {
	_, hot := h[row]
	return hot
}

// wait returns how long row's next sync has to wait.
func (h hotRows) wait(row string) time.Duration {
	if heat, hot := h[row]; hot {
		return time.Until(heat.next)
	}
	return 0
}

// forget drops the rows that could have been synced before some time, and have not been.
func (h hotRows) forget(before time.Time) {
	for row, heat := range h {
		if heat.next.Before(before) {
			delete(h, row)
		}
	}
}

package rowsync

import (
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
)

// A call that hangs holds one of its connection's hundred streams, which the application needs too. So of the syncs
// that take far longer than others, only a few are left to end in their own time, as a large row needs. The rest are
// cut short, and tried again later.

const (
	// maxStalled bounds the syncs that are left to run on. Past sharedStalled, a tenant gets only one.
	maxStalled    = 40
	sharedStalled = 24
	tenantStalled = 8
)

// watch has a task that has just started looked at once it has run for long.
func (q *Queue) watch(t *task, patience time.Duration) {
	t.starts++
	start := t.starts
	t.watch = time.AfterFunc(patience, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if t.starts == start && t.syncing != nil {
			q.stall(t)
		}
	})
}

// stall counts a sync that seems to hang against its tenant, and gives its place to another.
func (q *Queue) stall(t *task) {
	l := t.lane
	l.strike()
	first := l.stalled == 0 && q.stalled < maxStalled
	if !first && (l.stalled >= tenantStalled || q.stalled >= sharedStalled) {
		t.cut = true
		t.cancel()
		return
	}
	t.stalled = true
	l.stalled++
	l.running--
	q.stalled++
	q.running--
	signal(q.wake)
}

// pace holds how long the fastest sync took in this span of time and in the last, or zero if there was none. When
// even that is slow, it is the tables that are, and cutting syncs short would only add to their load.
type pace struct {
	fastest, before time.Duration
	began           time.Time
}

func (q *Queue) noteDuration(took time.Duration) {
	if p := q.currentPace(); p.fastest == 0 || took < p.fastest {
		p.fastest = max(took, 1)
	}
}

func (q *Queue) currentPace() *pace {
	p := &q.pace
	span := max(interval.Backlogged(q.cfg.LiveTiming()), 2*p.fastest, 2*p.before)
	switch age := time.Since(p.began); {
	case age > 2*span:
		*p = pace{began: time.Now()}
	case age > span:
		*p = pace{before: p.fastest, began: time.Now()}
	}
	return p
}

// patience returns how long a sync may run before it has stalled.
func (q *Queue) patience() time.Duration {
	p := q.currentPace()
	fastest := min(p.fastest, p.before)
	if fastest == 0 {
		fastest = max(p.fastest, p.before)
	}
	return max(interval.Stalled(q.cfg.LiveTiming()), 4*fastest)
}

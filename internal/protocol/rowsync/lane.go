package rowsync

import (
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
)

// lane is one tenant's part of the queue. Lanes take turns, so no tenant waits behind another's backlog. And a tenant
// whose syncs fail or hang shares no call with the others, and soon gets only a probe now and then.
//
// Its fields, and the methods in this file, need the queue's lock.
type lane struct {
	owner observe.Owner
	line  []*task // those that could start, oldest first
	// tasks counts all that it has, wherever they are. One that has started is either running or stalled.
	tasks, running, stalled int
	bytes                   int
	// strikes counts the syncs that have failed or stalled since the last that got an answer, and answers the
	// other way round.
	strikes, answers int

	// A lane with a line is either among the turns, or parked until a timer gives it a probe.
	probe  bool
	pauses backoff.BackOff
}

const (
	// sickAfter is the strikes at which a lane gets only probes.
	sickAfter = 8
	// maxTroubled is how many syncs a lane may run while any of them may hang. Each answer allows one more.
	maxTroubled = 32
)

func (l *lane) troubled() bool { return l.strikes > 0 || l.stalled > 0 }

func (l *lane) strike() {
	l.strikes++
	l.answers = 0
}

func (l *lane) sick() bool { return l.strikes >= sickAfter }

// line puts a task at the back of its lane.
func (q *Queue) line(t *task) {
	l := t.lane
	l.line = append(l.line, t)
	if q.parked[l] != nil {
		return
	}
	q.ready++
	if len(l.line) == 1 {
		q.turns = append(q.turns, l)
	}
	if !q.gathering || q.ready >= BatchSize {
		signal(q.wake)
	}
}

// nextTask returns a task of the lane whose turn it is, or nil.
func (q *Queue) nextTask() *task {
	for len(q.turns) > 0 {
		l := q.turns[0]
		q.turns[0] = nil
		q.turns = q.turns[1:]
		if q.mustWait(l) {
			q.park(l)
			continue
		}
		t := l.line[0]
		l.line[0] = nil
		l.line = l.line[1:]
		l.probe = false
		q.ready--
		if len(l.line) > 0 {
			q.turns = append(q.turns, l)
		}
		return t
	}
	return nil
}

func (q *Queue) mustWait(l *lane) bool {
	suspect := l.troubled() || l.line[0].failures > 0
	return (suspect && l.running >= maxTroubled+l.answers) || (l.sick() && !l.probe && !q.draining)
}

// park takes a lane out of the turns for a while. The more there are, the longer each waits, so that a table which is
// down gets as few probes from a thousand tenants as from a hundred.
func (q *Queue) park(l *lane) {
	timing := q.cfg.LiveTiming()
	if l.pauses == nil {
		l.pauses = bt.NewBackoff(interval.SyncBackoff(timing))
	}
	q.ready -= len(l.line)
	pause := max(l.pauses.NextBackOff(), time.Duration(len(q.parked))*interval.ProbeGap(timing))
	q.parked[l] = time.AfterFunc(pause, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.unpark(l)
	})
}

// unpark lets a lane start one sync at least.
func (q *Queue) unpark(l *lane) {
	timer := q.parked[l]
	if timer == nil {
		return
	}
	timer.Stop()
	delete(q.parked, l)
	l.probe = true
	q.ready += len(l.line)
	q.turns = append(q.turns, l)
	signal(q.wake)
}

// answered notes that the tables have answered one of a lane's syncs. If it was sick, an outage may be over, so two
// others get their probes now.
func (q *Queue) answered(l *lane) {
	woken := 0
	for other := range q.parked {
		if !l.sick() || woken == 2 {
			break
		}
		if other != l {
			q.unpark(other)
			woken++
		}
	}
	l.strikes = 0
	l.answers++
	l.pauses = nil
	q.unpark(l)
}

// hasRoom reports whether a lane may hold more bytes. The last quarter is kept for tenants that hold little, and
// those that are sick stop at a half.
func (q *Queue) hasRoom(l *lane, bytes int) bool {
	limit := maxQueuedBytes
	switch {
	case l.sick():
		limit = maxQueuedBytes / 2
	case l.bytes > maxQueuedBytes/64:
		limit = maxQueuedBytes / 4 * 3
	}
	return q.bytes+bytes <= limit
}

// signal wakes the goroutine that waits on c, which has room for one value.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

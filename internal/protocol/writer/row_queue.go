package writer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/base/outlast"
)

// maxRiders bounds the requests that one compare-and-set carries for others.
const maxRiders = 64

// rowQueues lets one writer of this process at a time lead on a target row, so that they queue rather
// than fail each other's compare-and-set. The leader's attempt carries the writes of those who wait,
// or a hot row would take one write for every two round trips. They are all in progress at that
// moment, so any order among them is one that Bigtable could have chosen.
type rowQueues struct {
	mu   sync.Mutex
	rows map[string][]*turn // who waits, for each row that has a leader
}

// queueOf names what writes to one target row compete for. That is the target row, or where slots do not conflict and
// they have only one, their source row.
func (wr *Writer) queueOf(writes []*Request) string {
	if wr.mapper.Shape().ByFamily && !severalRows(writes) {
		return "source " + writes[0].Key
	}
	return "target " + writes[0].slot.Row
}

// turn is one request's writes to a target row.
type turn struct {
	ctx    context.Context
	writes []*Request
	called chan call
}

// call is what a waiting turn is told.
type call uint8

const (
	callLead    call = iota // it has the row, until it leaves
	callDone                // a leader has given its writes their results
	callRequeue             // a leader took its writes, and applied nothing
)

// wait reports whether t is to lead. If not, and there is no error, its writes have their results.
func (q *rowQueues) wait(row string, t *turn) (lead bool, err error) {
	for t.ctx.Err() == nil {
		if q.join(row, t) {
			return true, nil
		}
		var c call
		select {
		case c = <-t.called:
		case <-t.ctx.Done():
			if q.withdraw(row, t) {
				return false, t.ctx.Err()
			}
			c = <-t.called // an attempt that carries it ends soon: see share
		}
		if c != callRequeue {
			return c == callLead, nil
		}
	}
	return false, t.ctx.Err()
}

func (q *rowQueues) join(row string, t *turn) (lead bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting, led := q.rows[row]
	if led {
		t.called = make(chan call, 1)
		waiting = append(waiting, t)
	} else if q.rows == nil {
		q.rows = map[string][]*turn{}
	}
	q.rows[row] = waiting
	return !led
}

func (q *rowQueues) withdraw(row string, t *turn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.rows[row], t)
	if i >= 0 {
		q.rows[row] = slices.Delete(q.rows[row], i, i+1)
	}
	return i >= 0
}

// leave passes the lead on.
func (q *rowQueues) leave(row string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := q.rows[row]
	if len(waiting) == 0 {
		delete(q.rows, row)
		return
	}
	waiting[0].called <- callLead
	q.rows[row] = slices.Delete(waiting, 0, 1)
}

// riders takes from the queue the turns that go with the leader's next attempt.
func (q *rowQueues) riders(row string, leader *turn) (riders []*turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.rows[row]) == 0 || !leader.hasTime() {
		return nil
	}
	carried := map[string]bool{}
	leader.addKeys(carried)
	q.rows[row] = slices.DeleteFunc(q.rows[row], func(t *turn) bool {
		rides := len(riders) < maxRiders && len(carried) < mostSlots && t.hasTime() && !t.stampsAny(carried)
		if rides {
			riders = append(riders, t)
			t.addKeys(carried)
		}
		return rides
	})
	return riders
}

// hasTime keeps a request that is about to give up from cutting off the attempt of others.
func (t *turn) hasTime() bool {
	deadline, bounded := t.ctx.Deadline()
	return t.ctx.Err() == nil && (!bounded || time.Until(deadline) > lingerFor)
}

func (t *turn) addKeys(keys map[string]bool) {
	for _, w := range t.writes {
		keys[w.Key] = true
	}
}

// stampsAny reports whether t asks for server time in one of some source rows. Its timestamps would outrun the clock,
// as each such write to a column is stamped a millisecond after the one before.
func (t *turn) stampsAny(keys map[string]bool) bool {
	stamped := func(m *pb.Mutation) bool { return m.GetSetCell().GetTimestampMicros() < 0 }
	return slices.ContainsFunc(t.writes, func(w *Request) bool {
		return keys[w.Key] && (slices.ContainsFunc(w.Mutations, stamped) || slices.ContainsFunc(w.Else, stamped))
	})
}

// share returns the writes of an attempt that several turns make together, and its context. That has
// the earliest of their deadlines, and lingers when one of them is cancelled.
func share(turns []*turn, deadline time.Time) (_ context.Context, writes []*Request, _ context.CancelFunc) {
	anyone, giveUp := context.WithCancel(turns[0].ctx)
	stops := make([]func() bool, len(turns))
	for i, t := range turns {
		if own, bounded := t.ctx.Deadline(); bounded && own.Before(deadline) {
			deadline = own
		}
		writes = append(writes, t.writes...)
		stops[i] = context.AfterFunc(t.ctx, giveUp)
	}
	ctx, cancel := outlast.Until(anyone, lingerFor, deadline)
	return ctx, writes, func() {
		cancel()
		for _, stop := range stops {
			stop()
		}
		giveUp()
	}
}

// attemptShared is attemptHome for a leader and its riders.
func (wr *Writer) attemptShared(row string, leader *turn) (outcome, error) {
	riders := wr.rowQueues.riders(row, leader)
	if len(riders) == 0 {
		return wr.attemptHome(leader.ctx, leader.writes)
	}
	ctx, writes, cancel := share(append([]*turn{leader}, riders...), time.Now().Add(wr.cfg.LiveTiming().WriteTimeout))
	defer cancel()
	attempt, err := wr.attemptHome(ctx, writes)
	crowded := err == nil && attempt == done && errors.Is(writes[0].Result.Err, errTooLarge)
	told := callRequeue
	if err == nil && attempt == done && !crowded {
		told = callDone
	}
	for _, t := range riders {
		t.called <- told
	}
	if crowded {
		return wr.attemptHome(leader.ctx, leader.writes)
	}
	return attempt, err
}

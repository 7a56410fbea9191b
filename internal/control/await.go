package control

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/tenants"
)

// Await returns when no write begun under a lease that had not seen entry seq can still take effect:
// each member has acknowledged it or has been silent for a lease and the settling time, or that long
// has passed. The caller must have read the entry, whose time is at.
func (c *Control) Await(ctx context.Context, seq int64, at time.Time) error {
	bound := c.Bound()
	return c.await(ctx, at, bound.Lease+bound.Settle(), func(m tenants.Member) bool { return m.Ack >= seq })
}

// AwaitRead returns when each member has read entry seq or lost its lease. That is enough before a
// step down: a write begun on a higher rung is correct on any lower one, and waiting for those that a
// sick target has left in doubt would hold up the very rollback that escapes it.
func (c *Control) AwaitRead(ctx context.Context, seq int64, at time.Time) error {
	return c.await(ctx, at, c.Bound().Lease, func(m tenants.Member) bool {
		return m.Read >= seq || !m.LeavesAt.IsZero()
	})
}

// watched is how many members a wait reads again and again. By the time that so many have polled, most have.
const watched = 16

// wait is one wait for the members.
//
// One listing of them all is enough, at any time after the entry was appended: whoever registers later reads the
// entry first. So a wait watches a few, lists them all when those are done, and then reads only the stragglers.
type wait struct {
	control *Control
	done    func(tenants.Member) bool
	// limit is by this process's own clock: the entry was in the log when the wait began, whereas a retried
	// append can land well after its stamp.
	limit time.Time
	// overdue is when to say who is being waited for, or zero once that has been said.
	overdue time.Time
}

func (c *Control) await(
	ctx context.Context, at time.Time, patience time.Duration, done func(tenants.Member) bool,
) error {
	w := wait{control: c, done: done, limit: time.Now().Add(patience), overdue: at.Add(interval.Overdue(c.Timing()))}
	few := c.memberRows("")
	few.Page = watched
	pending, rows, err := w.look(ctx, few)
	if err == nil && rows == watched {
		if err := w.outwait(ctx, pending); err != nil {
			return err
		}
		pending, _, err = w.look(ctx, c.memberRows(""))
	}
	if err != nil {
		return err
	}
	return w.outwait(ctx, pending)
}

// outwait returns when none of the members with those ids is pending any more, or at the limit.
func (w *wait) outwait(ctx context.Context, pending []string) error {
	c := w.control
	pause := bt.NewBackoff(interval.AckBackoff(c.Timing()))
	for len(pending) > 0 && time.Now().Before(w.limit) {
		if !w.overdue.IsZero() && c.cfg.Now().After(w.overdue) {
			w.overdue = time.Time{}
			c.cfg.Logger.InfoContext(ctx, "waiting for members to acknowledge",
				"members", text.Some(pending), "at_most", time.Until(w.limit).Round(time.Second))
		}
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
		n := min(len(pending), watched)
		still, _, err := w.look(ctx, c.rowsOf(pending[:n]))
		rest := pending[n:]
		if err == nil && len(still) == 0 && len(rest) > 0 {
			rest, _, err = w.look(ctx, c.rowsOf(rest))
		}
		if err != nil {
			return err
		}
		pending = slices.Concat(still, rest)
	}
	return nil
}

// rowsOf is a read of the members with those ids, which must be sorted.
func (c *Control) rowsOf(ids []string) bt.Read {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = memberPrefix + id
	}
	read := c.memberRows("")
	read.Ranges = bt.Points(keys)
	return read
}

// look returns the ids of the members that read finds and that must still be waited for, and the rows that it found.
func (w *wait) look(ctx context.Context, read bt.Read) (pending []string, rows int, err error) {
	c := w.control
	now := c.cfg.Now()
	members, err := c.heartbeats(ctx, read)
	grace := c.Bound().Grace
	for _, m := range members {
		switch {
		case m.Astray && w.done(m) && Live(m, now):
			return nil, 0, c.oldLog(fmt.Sprintf("member %s has followed a log that it no longer holds", m.ID))
		case !m.Left && !w.done(m) && !now.After(LeaseSettles(m, grace)):
			pending = append(pending, m.ID)
		}
	}
	return pending, len(members), err
}

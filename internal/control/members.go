package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	memberPrefix = "member/"
	memberColumn = "member"
	memberFormat = 1
)

type storedMember struct {
	Format int `json:"format"`
	tenants.Member
}

// firstTiming returns the timings of a member whose heartbeat names none: those that the migration began with.
func (c *Control) firstTiming() log.Timing {
	if state := c.head.Load().state; state.Seq > 0 {
		return state.Identity.Timing()
	}
	return log.Timing(c.cfg.Timing)
}

// publishMember writes m. Its Seen orders it among the member's writes.
func (c *Control) publishMember(ctx context.Context, m tenants.Member) error {
	first := c.firstTiming()
	if m.Lease == first.Lease && m.WriteTimeout == first.WriteTimeout && m.MaxStale == first.MaxStale {
		m.Lease = 0
		m.WriteTimeout = 0
		m.MaxStale = 0
	}
	value, err := json.Marshal(storedMember{Format: memberFormat, Member: m})
	if err != nil {
		return err
	}
	return c.Publish(ctx, Report{Key: memberPrefix + m.ID, Column: memberColumn, Time: m.Seen, Value: value})
}

func decodeMember(value []byte) (tenants.Member, error) {
	var stored storedMember
	err := versioned.Unmarshal(value, &stored, &stored.Format, memberFormat)
	return stored.Member, err
}

// memberRows is a read of the last heartbeat of each member whose id starts with prefix.
func (c *Control) memberRows(prefix string) bt.Read {
	return c.read(row.Prefix(memberPrefix+prefix), bt.Latest)
}

// heartbeats returns what read finds, including members that are gone. It stops after read.Page, if that is set.
func (c *Control) heartbeats(ctx context.Context, read bt.Read) (found []tenants.Member, err error) {
	first := c.firstTiming()
	err = c.table.Each(ctx, read, func(r row.Row) error {
		m, err := decodeMember(r.Cells[0].Value)
		if err != nil {
			return fmt.Errorf("%s: %w", r.Key, err)
		}
		m.Lease = cmp.Or(m.Lease, first.Lease)
		m.WriteTimeout = cmp.Or(m.WriteTimeout, first.WriteTimeout)
		m.MaxStale = cmp.Or(m.MaxStale, first.MaxStale)
		found = append(found, m)
		if int64(len(found)) == read.Page {
			return bt.ErrStop
		}
		return nil
	})
	if err != nil && !errors.Is(err, bt.ErrStop) {
		return nil, fmt.Errorf("list the members: %w", err)
	}
	return found, nil
}

// Members lists the members that may still have an effect, by id. It leaves out those that have left or
// been silent for so long that they refuse requests.
func (c *Control) Members(ctx context.Context) ([]tenants.Member, error) {
	now := c.cfg.Now() // before the read, or a slow one would make members look silent
	members, err := c.heartbeats(ctx, c.memberRows(""))
	grace := c.Bound().Grace
	return slices.DeleteFunc(members, func(m tenants.Member) bool { return gone(m, grace, now) }), err
}

// A member is judged by the timings in its own heartbeat, since one that is cut off knows of no change.

// Live reports whether m's lease can still hold at now.
func Live(m tenants.Member, now time.Time) bool {
	return !m.Left && m.LeavesAt.IsZero() && now.Sub(m.Seen) <= m.Lease
}

// LeaseSettles returns when no write that m began under its lease can land any more, unless it is heard from again.
func LeaseSettles(m tenants.Member, grace time.Duration) time.Time {
	if !m.LeavesAt.IsZero() {
		return m.LeavesAt
	}
	return m.Seen.Add(m.Lease + m.WriteTimeout + grace)
}

// Expires returns when m can have no effect any more, unless it is heard from again. A proxy serves on
// without its lease; a worker does not.
func Expires(m tenants.Member, grace time.Duration) time.Time {
	if m.Role == tenants.Worker || !m.LeavesAt.IsZero() {
		return LeaseSettles(m, grace)
	}
	return m.Seen.Add(m.MaxStale + m.WriteTimeout + grace)
}

func gone(m tenants.Member, grace time.Duration, now time.Time) bool {
	return m.Left || now.After(Expires(m, grace))
}

// lastLapse returns the latest time at which m may have served as a proxy without its lease, or zero.
func lastLapse(m tenants.Member, now time.Time) time.Time {
	switch {
	case m.Role != tenants.Proxy:
		return time.Time{}
	case m.Left || !m.LeavesAt.IsZero() || Live(m, now):
		return m.Lapsed
	}
	return m.Seen.Add(m.MaxStale)
}

// LastLapse returns the latest time at which any proxy may have served without its lease, or zero.
func (c *Control) LastLapse(ctx context.Context) (last time.Time, err error) {
	now := c.cfg.Now()
	members, err := c.heartbeats(ctx, c.memberRows(""))
	for _, m := range members {
		if lapse := lastLapse(m, now); lapse.After(last) {
			last = lapse
		}
	}
	return last, err
}

// Evict marks m as gone. The caller must know it to be dead, and have waited until its last requests can no
// longer land. If m is alive after all, any later heartbeat of its stands.
func (c *Control) Evict(ctx context.Context, m tenants.Member) error {
	m.Left = true
	m.Seen = m.Seen.Add(time.Millisecond)
	m.Lapsed = c.cfg.Now().UTC()
	return c.retry(ctx, func(ctx context.Context) error { return c.publishMember(ctx, m) })
}

// Behind returns those of members that have not acknowledged entry seq. Only when there are none is
// it safe to take a step that cautious mode does not cover.
func Behind(members []tenants.Member, seq int64) (behind []string) {
	for _, m := range members {
		if m.Ack < seq {
			behind = append(behind, m.ID)
		}
	}
	return behind
}

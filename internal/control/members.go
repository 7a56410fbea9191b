package control

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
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

// publishMember writes m. Its Seen orders it among the member's writes.
func (c *Control) publishMember(ctx context.Context, m tenants.Member) error {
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

// Members lists the members that may still be running, by id. It leaves out those that have left or
// been silent for so long that they refuse requests.
func (c *Control) Members(ctx context.Context) ([]tenants.Member, error) {
	members, _, err := c.listMembers(ctx)
	return members, err
}

func (c *Control) listMembers(ctx context.Context) (members []tenants.Member, stale []string, err error) {
	now := c.cfg.Now() // before the read, or a slow one would make members look silent
	err = c.Reports(ctx, ReportQuery{Keys: row.Prefix(memberPrefix)}, func(r Report) error {
		m, err := decodeMember(r.Value)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", r.Key, err)
		case now.Sub(m.Seen) > lifetime(m.Role, c.cfg.LiveTiming()):
			if m.Left && m.Lapsed.IsZero() {
				stale = append(stale, r.Key)
			}
		case !m.Left:
			members = append(members, m)
		}
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("list the members: %w", err)
	}
	return members, stale, nil
}

// LastLapse returns the latest time at which any proxy may have served without its lease, or zero.
func (c *Control) LastLapse(ctx context.Context) (last time.Time, err error) {
	now, timing := c.cfg.Now(), c.cfg.LiveTiming()
	err = c.Reports(ctx, ReportQuery{Keys: row.Prefix(memberPrefix)}, func(r Report) error {
		m, err := decodeMember(r.Value)
		if !m.Left && !Live(m, timing, now) {
			m.Lapsed = m.Seen.Add(timing.MaxStale)
		}
		if m.Role == tenants.Proxy && m.Lapsed.After(last) {
			last = m.Lapsed
		}
		return err
	})
	if err != nil {
		return time.Time{}, fmt.Errorf("list the members: %w", err)
	}
	return last, nil
}

// lifetime is how long after its last heartbeat a member can still have an effect. A proxy serves on
// without its lease; a worker does not.
func lifetime(role tenants.Role, t config.Timing) time.Duration {
	if role == tenants.Worker {
		return t.Lease + t.Settle()
	}
	return t.MaxStale + t.Settle()
}

// Prune deletes the rows of members that left long ago. One that merely fell silent may come back,
// and [Control.LastLapse] needs one that lost its lease, so their rows are left to age out.
func (c *Control) Prune(ctx context.Context) error {
	_, stale, err := c.listMembers(ctx)
	if err != nil {
		return err
	}
	return c.Delete(ctx, stale...)
}

// Evict marks m, which the caller knows to be dead, as gone. It first waits until m's last requests
// can no longer land. If m is alive after all, any later heartbeat of its stands.
func (c *Control) Evict(ctx context.Context, m tenants.Member) error {
	if err := bt.Sleep(ctx, c.cfg.LiveTiming().Settle()); err != nil {
		return err
	}
	m.Left = true
	m.Seen = m.Seen.Add(time.Millisecond)
	m.Lapsed = c.cfg.Now().UTC()
	return c.retry(ctx, func(ctx context.Context) error { return c.publishMember(ctx, m) })
}

// Live reports whether m's lease can still hold at now.
func Live(m tenants.Member, t config.Timing, now time.Time) bool { return now.Sub(m.Seen) <= t.Lease }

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

// Await returns when no write begun under a lease that had not seen entry seq can still take effect:
// each member has acknowledged it or has been silent for a lease and the settling time, or that long
// has passed. The caller must have read the entry, whose time is at.
func (c *Control) Await(ctx context.Context, seq int64, at time.Time) error {
	timing := c.cfg.LiveTiming()
	return c.await(ctx, at, timing.Lease+timing.Settle(), func(m tenants.Member) bool { return m.Ack >= seq })
}

// AwaitRead returns when each member has read entry seq or lost its lease. That is enough before a
// step down: a write begun on a higher rung is correct on any lower one, and waiting for those that a
// sick target has left in doubt would hold up the very rollback that escapes it.
func (c *Control) AwaitRead(ctx context.Context, seq int64, at time.Time) error {
	return c.await(ctx, at, c.cfg.LiveTiming().Lease, func(m tenants.Member) bool { return m.Read >= seq })
}

// await waits at most patience by its own clock: the entry was in the log when it began, whereas a
// retried append can land well after its stamp.
func (c *Control) await(
	ctx context.Context, at time.Time, patience time.Duration, done func(tenants.Member) bool,
) error {
	timing := c.cfg.LiveTiming()
	limit, warned := time.Now().Add(patience), false
	for pause := bt.NewBackoff(interval.AckBackoff(timing)); time.Now().Before(limit); {
		now := c.cfg.Now()
		members, err := c.Members(ctx)
		if err != nil {
			return err
		}
		var waiting []string
		for _, m := range members {
			if m.Astray && done(m) && Live(m, timing, now) {
				return c.oldLog(fmt.Sprintf("member %s has followed a log that it no longer holds", m.ID))
			}
			if !done(m) && now.Sub(m.Seen) <= timing.Lease+timing.Settle() {
				waiting = append(waiting, m.ID)
			}
		}
		if len(waiting) == 0 {
			break
		}
		if !warned && now.Sub(at) > interval.Overdue(timing) {
			warned = true
			c.cfg.Logger.InfoContext(ctx, "waiting for members to acknowledge", "members", waiting, "at_most", patience)
		}
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
	return nil
}

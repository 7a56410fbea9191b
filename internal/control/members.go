package control

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bt"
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
	if err := json.Unmarshal(value, &stored); err != nil {
		return tenants.Member{}, err
	}
	if stored.Format != memberFormat {
		return tenants.Member{}, fmt.Errorf("it has format %d and this release reads format %d: upgrade btmigrate", stored.Format, memberFormat)
	}
	return stored.Member, nil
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
		case now.Sub(m.Seen) > lifetime(m.Role, c.cfg.Timing):
			if m.Left {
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

// lifetime is how long after its last heartbeat a member can still have an effect. A proxy serves on
// without its lease; a worker does not.
func lifetime(role tenants.Role, t config.Timing) time.Duration {
	if role == tenants.Worker {
		return t.Lease + t.Settle()
	}
	return t.MaxStale + t.Settle()
}

// Prune deletes the rows of members that left long ago. One that merely fell silent may come back,
// so its row is left to age out.
func (c *Control) Prune(ctx context.Context) error {
	_, stale, err := c.listMembers(ctx)
	if err != nil {
		return err
	}
	return c.Delete(ctx, stale...)
}

// Evict marks m as gone. If it is alive after all, its next heartbeat registers it again.
func (c *Control) Evict(ctx context.Context, m tenants.Member) error {
	m.Left, m.Seen = true, m.Seen.Add(time.Millisecond)
	return c.retry(ctx, func(ctx context.Context) error { return c.publishMember(ctx, m) })
}

// Live reports whether m's lease can still hold at now.
func Live(m tenants.Member, t config.Timing, now time.Time) bool { return now.Sub(m.Seen) <= t.Lease }

// Behind returns the members that have not acknowledged entry seq and may be running at all. Only
// when there are none is it safe to take a step that cautious mode does not cover.
func (c *Control) Behind(ctx context.Context, seq int64) ([]tenants.Member, error) {
	members, err := c.Members(ctx)
	var behind []tenants.Member
	for _, m := range members {
		if m.Ack < seq {
			behind = append(behind, m)
		}
	}
	return behind, err
}

// Await returns when nothing begun under a lease that had not seen entry seq can still take effect:
// each member has acknowledged it or has been silent for a lease and the settling time, or that long
// has passed since the entry was appended. The caller must have read the entry, whose time is at.
func (c *Control) Await(ctx context.Context, seq int64, at time.Time) error {
	timing := c.cfg.Timing
	patience := timing.Lease + timing.Settle()
	// The entry was in the log by now at the latest, and usually within the settling time of its
	// stamp. A retried append can land later than that, so the stamp only decides what is logged.
	limit, warned := time.Now().Add(patience), false
	for pause := bt.NewBackoff(timing.Poll/32, timing.Poll/4); seq > 0 && time.Now().Before(limit); {
		now := c.cfg.Now()
		behind, err := c.Behind(ctx, seq)
		if err != nil {
			return err
		}
		var waiting []string
		for _, m := range behind {
			if now.Sub(m.Seen) <= patience {
				waiting = append(waiting, m.ID)
			}
		}
		if len(waiting) == 0 {
			break
		}
		if !warned && now.Sub(at) > 4*timing.Poll {
			warned = true
			c.cfg.Logger.InfoContext(ctx, "waiting for members to acknowledge", "entry", seq, "members", waiting, "at_most", patience)
		}
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
	return nil
}

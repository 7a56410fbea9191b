// Package fleet says whether every member has caught up with the log and with this release.
package fleet

import (
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Fleet is the log and the members at one time.
type Fleet struct {
	Config  config.Config
	Now     time.Time
	State   *log.State
	Members []tenants.Member
}

// Read reads the log, and then the members.
func Read(ctx context.Context, cfg config.Config, c *control.Control) (f Fleet, err error) {
	f = Fleet{Config: cfg, Now: cfg.Now()}
	if f.State, err = c.State(ctx); err != nil {
		return f, err
	}
	f.Members, err = c.Members(ctx)
	return f, err
}

// AwaitAll waits for an entry to be acknowledged, and refuses if a member that may still be serving has not done so.
func AwaitAll(ctx context.Context, cfg config.Config, c *control.Control, seq int64, what string) error {
	if err := c.Await(ctx, seq, cfg.Now()); err != nil {
		return err
	}
	f, err := Read(ctx, cfg, c)
	if err != nil {
		return err
	}
	if refusal := f.Unheard(seq, what); refusal != nil {
		return refusal
	}
	return nil
}

// Unheard returns a refusal if a member that may still be serving has not acknowledged an entry.
func (f *Fleet) Unheard(seq int64, what string) *tenants.Refusal {
	if len(control.Behind(f.Members, seq)) > 0 {
		return f.Acknowledgements(seq, what)
	}
	left := UnlistedFor(f.State, f.Config.LiveTiming(), f.Now)
	if left <= 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate:   tenants.GateMembers,
		Reason: "proxies that the rebuilt control table does not list may not have acknowledged " + what,
		Next:   fmt.Sprintf("wait %v, until they would refuse requests", left),
	}
}

// UnlistedFor returns how much longer a proxy may be serving that a rebuilt control table does not list, as it has
// not reached the table since.
func UnlistedFor(state *log.State, timing config.Timing, now time.Time) time.Duration {
	left := state.RebuiltAt.Add(timing.MaxStale + timing.Settle()).Sub(now)
	if state.RebuildSeq == 0 || left <= 0 {
		return 0
	}
	return (left + time.Second).Truncate(time.Second)
}

// Acknowledgements says how many members have acknowledged an entry, and what to do about the others.
func (f *Fleet) Acknowledgements(seq int64, what string) *tenants.Refusal {
	behind := control.Behind(f.Members, seq)
	r := &tenants.Refusal{
		Gate:   tenants.GateMembers,
		Reason: fmt.Sprintf("%d of %d members have acknowledged %s", len(f.Members)-len(behind), len(f.Members), what),
		Next: suggest.Members.Line(f.Config) +
			"; replace those that are outdated, and for those that you know to be dead, " +
			suggest.Evict.For(f.Config, behind),
	}
	if len(behind) > 0 {
		r.Reason += " (not " + text.Some(behind) + ")"
	}
	return r
}

// OfEarlierRelease returns the members that may still be running an earlier release.
func OfEarlierRelease(members []tenants.Member) (ids []string) {
	for _, m := range members {
		if m.Protocol < log.Protocol {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

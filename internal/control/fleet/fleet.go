// Package fleet says whether every member has caught up with the log and with this release.
package fleet

import (
	"context"
	"fmt"
	"slices"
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
	left := UnlistedFor(f.State, f.Now)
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
func UnlistedFor(state *log.State, now time.Time) time.Duration {
	timing := state.Timings.Bound(now)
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
	if until := f.SilentUntil(seq); !until.IsZero() {
		r.Next += "; those that are silent stop counting at " + until.UTC().Add(time.Second).Format(time.RFC3339)
	}
	return r
}

// SilentUntil returns until when a member that is not live may still be at work without having acknowledged an
// entry, or zero if none can be.
func (f *Fleet) SilentUntil(seq int64) (until time.Time) {
	if left := UnlistedFor(f.State, f.Now); left > 0 {
		until = f.Now.Add(left)
	}
	grace := f.State.Timings.Bound(f.Now).Grace
	for _, m := range f.Members {
		if m.Ack >= seq || control.Live(m, f.Now) {
			continue
		}
		if expires := control.Expires(m, grace); expires.After(until) {
			until = expires
		}
	}
	return until
}

// WithoutCautious returns the fleet without the proxies that read a step to replicate, and fell silent before they
// could acknowledge it. Once their leases have settled, those are cautious for its tenants if they serve at all.
func (f *Fleet) WithoutCautious(seq int64) *Fleet {
	grace := f.State.Timings.Bound(f.Now).Grace
	cautious := func(m tenants.Member) bool {
		return m.Ack < seq && m.Read >= seq && !m.Outdated && f.Now.After(control.LeaseSettles(m, grace))
	}
	if !slices.ContainsFunc(f.Members, cautious) {
		return f
	}
	rest := *f
	rest.Members = slices.DeleteFunc(slices.Clone(f.Members), cautious)
	return &rest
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

package cutover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/tenants"
)

// Members lists the proxies and workers that may still be running, or whose last writes may still land.
func (d *Driver) Members(ctx context.Context) ([]tenants.Member, error) {
	return d.control.Members(ctx)
}

// SilentUntil returns until when silent proxies keep any of names from verify, or zero if none does. Only a proxy
// that fell silent before it read a tenant's step to replicate counts, so tenants that took that step together
// share one wait.
func (d *Driver) SilentUntil(ctx context.Context, names []string) (time.Time, error) {
	f, err := fleet.Read(ctx, d.cfg, d.control)
	if err != nil {
		return time.Time{}, err
	}
	var seq int64
	for _, name := range names {
		if s := f.State.Of(name); s.Rung == tenants.RungReplicate {
			seq = max(seq, s.ReplicateSeq)
		}
	}
	if seq == 0 {
		return time.Time{}, nil
	}
	return f.WithoutCautious(seq).SilentUntil(seq), nil
}

// prune keeps the lists of members short even where no proxy lives long enough to. A failure only costs time.
func (d *Driver) prune(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, d.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	if err := d.control.Prune(bounded); err != nil && ctx.Err() == nil {
		d.cfg.Logger.WarnContext(ctx, "cannot prune the members that are gone", "error", err)
	}
}

// Eviction asks for members to be removed: those with IDs, or else the silent ones that Hosts and SilentFor select.
type Eviction struct {
	IDs []string
	// Hosts selects the members that ran on any of these. A live one, such as a pod's successor, is passed by.
	Hosts []string
	// SilentFor selects those that have not been heard from for so long. It must be at least timing.lease.
	SilentFor time.Duration
	// Confirm must be the migration's name, since evicting a member that still serves can lose writes.
	Confirm string
	// DryRun checks the members and changes nothing.
	DryRun bool
}

// Evictable returns the members that [Driver.EvictMembers] would evict, or its refusal.
func (d *Driver) Evictable(ctx context.Context, e Eviction) ([]tenants.Member, error) {
	f, err := fleet.Read(ctx, d.cfg, d.control)
	if err != nil {
		return nil, err
	}
	selects := len(e.Hosts) > 0 || e.SilentFor != 0
	switch lease := d.cfg.LiveTiming().Lease; {
	case selects == (len(e.IDs) > 0):
		return nil, fmt.Errorf("%w: name members either by id, or by host and time silent", config.ErrInvalid)
	case e.SilentFor != 0 && e.SilentFor < lease:
		return nil, fmt.Errorf("%w: a member that has been silent for %v may be live: give at least timing.lease (%v)",
			config.ErrInvalid, e.SilentFor, lease)
	case selects:
		return selectSilent(f, e)
	}
	var named []tenants.Member
	for _, id := range slices.Compact(slices.Sorted(slices.Values(e.IDs))) {
		i := slices.IndexFunc(f.Members, func(m tenants.Member) bool { return m.ID == id })
		if i < 0 {
			return nil, fmt.Errorf("%w: there is no member %q; see `%s`", config.ErrInvalid, id, suggest.Members.Line(d.cfg))
		}
		if control.Live(f.Members[i], f.Now) {
			return nil, stillAlive(f.Members[i])
		}
		named = append(named, f.Members[i])
	}
	return named, nil
}

func selectSilent(f fleet.Fleet, e Eviction) ([]tenants.Member, error) {
	for _, host := range e.Hosts {
		if host == "" || !slices.ContainsFunc(f.Members, func(m tenants.Member) bool { return m.Host == host }) {
			return nil, fmt.Errorf("%w: there is no member on host %q; see `%s`",
				config.ErrInvalid, host, suggest.Members.Line(f.Config))
		}
	}
	var silent, live []tenants.Member
	for _, m := range f.Members {
		switch {
		case len(e.Hosts) > 0 && !slices.Contains(e.Hosts, m.Host):
		case control.Live(m, f.Now):
			live = append(live, m)
		case m.LeavesAt.IsZero() && f.Now.Sub(m.Seen) >= e.SilentFor:
			silent = append(silent, m)
		}
	}
	someProxy := slices.ContainsFunc(live, func(m tenants.Member) bool { return m.Role == tenants.Proxy })
	switch {
	case len(e.Hosts) > 0 && len(silent) == 0 && len(live) > 0 && e.SilentFor == 0:
		return nil, stillAlive(live[0])
	case len(e.Hosts) == 0 && len(silent) > 1 && !someProxy:
		return nil, &tenants.Refusal{
			Gate:   gateLease,
			Reason: "no proxy is live, so the silent ones may be cut off from the control table and still serving",
			Next:   "for those that you know to be dead, " + suggest.Evict.For(f.Config, idsOf(silent)),
		}
	}
	return silent, nil
}

// EvictMembers removes members that are known to be dead, so that gates stop waiting for them. If one is in fact
// serving without the control table, writes can be lost.
//
// It first waits until their last requests can no longer land, and for at least a lease. If any is heard from
// meanwhile, it evicts none.
func (d *Driver) EvictMembers(ctx context.Context, e Eviction) error {
	members, err := d.Evictable(ctx, e)
	if err != nil || e.DryRun || len(members) == 0 {
		return err
	}
	if e.Confirm != d.cfg.Name {
		return &tenants.Refusal{
			Gate:   tenants.GateConfirm,
			Reason: "evicting a member that still serves can lose writes, and needs the migration's name to confirm",
			Next:   suggest.Evict.For(d.cfg, idsOf(members), "--confirm "+text.Arg(d.cfg.Name)),
		}
	}
	bound := d.control.Bound()
	wait := max(bound.Settle(), bound.Lease)
	d.cfg.Logger.InfoContext(ctx, "waiting until their last requests can no longer land", "for", wait)
	if err := bt.Sleep(ctx, wait); err != nil {
		return err
	}
	if err := d.stillSilent(ctx, members); err != nil {
		return err
	}
	var evictions errgroup.Group
	evictions.SetLimit(32)
	for _, m := range members {
		evictions.Go(func() error { return d.control.Evict(ctx, m) })
	}
	if err := evictions.Wait(); err != nil {
		return err
	}
	return d.stillSilent(ctx, members)
}

// stillSilent refuses if any of members has been heard from since it was listed.
func (d *Driver) stillSilent(ctx context.Context, members []tenants.Member) error {
	seen := map[string]time.Time{}
	for _, m := range members {
		seen[m.ID] = m.Seen
	}
	current, err := d.control.Members(ctx)
	for _, m := range current {
		if before, listed := seen[m.ID]; listed && m.Seen.After(before) {
			return stillAlive(m)
		}
	}
	return err
}

const gateLease tenants.Gate = "lease"

func stillAlive(m tenants.Member) error {
	return &tenants.Refusal{
		Gate:   gateLease,
		Reason: fmt.Sprintf("member %s has renewed its lease within %v", text.Show(m.ID), m.Lease),
		Next:   "stop it, or wait for its lease to run out",
	}
}

func idsOf(members []tenants.Member) []string {
	ids := make([]string, len(members))
	for i, m := range members {
		ids[i] = m.ID
	}
	return ids
}

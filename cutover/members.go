package cutover

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/tenants"
)

// Members lists the proxies and workers that may still be running.
func (d *Driver) Members(ctx context.Context) ([]tenants.Member, error) {
	return d.control.Members(ctx)
}

// Eviction asks for members to be removed.
type Eviction struct {
	IDs []string
	// Confirm must be the migration's name, since evicting a member that still serves can lose writes.
	Confirm string
	// DryRun checks the members and changes nothing.
	DryRun bool
}

// EvictMembers removes members that a person knows to be dead, so that gates stop waiting for them. It
// checks them all before it evicts any, and takes the settling time once.
func (d *Driver) EvictMembers(ctx context.Context, e Eviction) error {
	if len(e.IDs) == 0 {
		return fmt.Errorf("%w: name at least one member", config.ErrInvalid)
	}
	ids := slices.Compact(slices.Sorted(slices.Values(e.IDs)))
	for _, id := range ids {
		if err := d.Evict(ctx, id, true); err != nil {
			return err
		}
	}
	if e.DryRun {
		return nil
	}
	if e.Confirm != d.cfg.Name {
		return &tenants.Refusal{
			Gate:   tenants.GateConfirm,
			Reason: "evicting a member that still serves can lose writes, and needs the migration's name to confirm",
			Next:   suggest.Evict.For(d.cfg, ids, "--confirm "+text.Arg(d.cfg.Name)),
		}
	}
	d.cfg.Logger.InfoContext(ctx, "waiting until their last requests can no longer land",
		"for", d.cfg.LiveTiming().Settle())
	var evictions errgroup.Group
	for _, id := range ids {
		evictions.Go(func() error { return d.Evict(ctx, id, false) })
	}
	return evictions.Wait()
}

// Evict removes one member without confirmation, for a program that has itself seen the process end.
// If it is in fact serving without the control table, writes can be lost. It takes the settling time,
// and refuses a member whose lease still holds. On a person's word, use [Driver.EvictMembers].
func (d *Driver) Evict(ctx context.Context, id string, dryRun bool) error {
	m, err := d.member(ctx, id)
	switch {
	case err != nil:
		return err
	case m == nil:
		return fmt.Errorf("%w: there is no member %q; see `%s`", config.ErrInvalid, id, suggest.Members.Line(d.cfg))
	case control.Live(*m, d.cfg.LiveTiming(), d.cfg.Now()):
		return d.stillAlive(id)
	case dryRun:
		return nil
	}
	if err := d.control.Evict(ctx, *m); err != nil {
		return err
	}
	back, err := d.member(ctx, id)
	if err != nil {
		return err
	}
	if back != nil {
		return d.stillAlive(id)
	}
	return d.control.Prune(ctx)
}

// member returns nil if there is none with that id.
func (d *Driver) member(ctx context.Context, id string) (*tenants.Member, error) {
	members, err := d.Members(ctx)
	if i := slices.IndexFunc(members, func(m tenants.Member) bool { return m.ID == id }); i >= 0 {
		return &members[i], nil
	}
	return nil, err
}

func (d *Driver) stillAlive(id string) error {
	return &tenants.Refusal{
		Gate:   "lease",
		Reason: fmt.Sprintf("member %s has renewed its lease within %v", text.Show(id), d.cfg.LiveTiming().Lease),
		Next:   "stop it, or wait for its lease to run out",
	}
}

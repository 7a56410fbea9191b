package cutover

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// For a while two releases serve one migration. What members of the later one may assume is switched on
// by two entries: after the first, no earlier process starts, and the second follows once none is left.

// earlier returns the members that may still be running an earlier release.
func earlier(members []tenants.Member) (ids []string) {
	for _, m := range members {
		if m.Protocol < log.Protocol {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// planUpgrade upgrades the migration if every member is ready for that.
func (s *site) planUpgrade(ctx context.Context) ([]action, error) {
	if s.state == nil || s.state.Protocol >= log.Protocol || s.state.Finished() {
		return nil, nil
	}
	members, err := s.control.Members(ctx)
	if err != nil {
		return nil, err
	}
	if old := earlier(members); len(old) > 0 {
		s.cfg.Logger.WarnContext(ctx, "the migration is not upgraded while members of an earlier release may be running",
			"members", text.Some(old))
		return nil, nil
	}
	what := fmt.Sprintf("upgrade to protocol %d, after which processes of earlier releases do not start", log.Protocol)
	upgrade := func(ctx context.Context) error {
		if err := s.upgrade(ctx, "the upgrade"); err != nil || s.marker == nil {
			return err
		}
		return s.m.Pairing.Record(ctx)
	}
	return []action{{what: what, do: upgrade}}, nil
}

// mayUpgrade refuses while the migration needs an upgrade that a member may not be ready for.
func (d *Driver) mayUpgrade(ctx context.Context, state *log.State, forWhat string) error {
	if state.Protocol >= log.Protocol {
		return nil
	}
	members, err := d.control.Members(ctx)
	old := earlier(members)
	if err != nil || len(old) == 0 {
		return err
	}
	return &tenants.Refusal{
		Gate:   "release",
		Reason: fmt.Sprintf("%s needs every member to run this release, and these may not: %s", forWhat, text.Some(old)),
		Next:   "replace them; for those that you know to be dead, " + text.Command("members evict", old),
	}
}

// upgrade brings the migration to this release's protocol, which something needs, or refuses.
func (d *Driver) upgrade(ctx context.Context, forWhat string) error {
	for {
		// The members are listed after the log is read, as they register before they read it.
		state, err := d.State(ctx)
		if err != nil || state.Protocol >= log.Protocol {
			return err
		}
		if err := d.mayUpgrade(ctx, state, forWhat); err != nil {
			return err
		}
		entry := log.Entry{Kind: log.KindRequire, Protocol: log.Protocol}
		if state.Required >= log.Protocol {
			if entry, err = d.firstEntry(ctx, log.KindUpgrade); err != nil {
				return err
			}
		}
		if _, err := d.control.Append(ctx, state, entry); err != nil && !errors.Is(err, control.ErrConflict) {
			return err
		}
	}
}

// firstEntry returns the entry with which this release's protocol comes into use, with what that needs to
// know of the tables.
func (d *Driver) firstEntry(ctx context.Context, kind log.Kind) (entry log.Entry, err error) {
	entry = log.Entry{Kind: kind, Protocol: log.Protocol}
	if entry.Routes, err = d.probe(ctx, d.m.Tables.OwnRoutes()); err != nil {
		return entry, err
	}
	entry.Order, err = d.m.Tables.SampleOrder(ctx, kind == log.KindUpgrade)
	return entry, err
}

package setup

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// For a while two releases serve one migration. What members of the later one may assume is switched on
// by two entries: after the first, no earlier process starts, and the second follows once none is left.

// upgradeActions upgrades the migration if every member is ready for that.
func (lt *liveTables) upgradeActions(ctx context.Context) ([]action, error) {
	if lt.state == nil || lt.state.Protocol >= log.Protocol || lt.state.Finished() {
		return nil, nil
	}
	err := lt.MayUpgrade(ctx, lt.state, log.Protocol, "the upgrade")
	if refusal, refused := errors.AsType[*tenants.Refusal](err); refused {
		lt.cfg.Logger.WarnContext(ctx, "the migration is not upgraded yet", "reason", refusal.Reason)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	what := fmt.Sprintf("upgrade to protocol %d, after which processes of earlier releases do not start", log.Protocol)
	upgrade := func(ctx context.Context) error {
		if err := lt.Upgrade(ctx, log.Protocol, "the upgrade"); err != nil || lt.marker == nil {
			return err
		}
		return lt.m.Pairing.Record(ctx)
	}
	return []action{{what: what, do: upgrade}}, nil
}

// MayUpgrade refuses if the migration lacks the protocol that something needs, and a member may not be ready
// for the upgrade.
func (mgr *Manager) MayUpgrade(ctx context.Context, state *log.State, needs int, forWhat string) error {
	if state.Protocol >= needs {
		return nil
	}
	if left := fleet.UnlistedFor(state, mgr.cfg.Now()); left > 0 {
		return &tenants.Refusal{
			Gate:   "release",
			Reason: forWhat + " needs every member to run this release, and the rebuilt control table may not list them all",
			Next:   fmt.Sprintf("wait %v, until the others would refuse requests", left),
		}
	}
	members, err := mgr.control.Members(ctx)
	old := fleet.OfEarlierRelease(members)
	if err != nil || len(old) == 0 {
		return err
	}
	return &tenants.Refusal{
		Gate:   "release",
		Reason: fmt.Sprintf("%s needs every member to run this release, and these may not: %s", forWhat, text.Some(old)),
		Next:   "replace them; for those that you know to be dead, " + suggest.Evict.For(mgr.cfg, old),
	}
}

// Upgrade brings the migration to this release's protocol if it lacks the one that something needs, or refuses.
func (mgr *Manager) Upgrade(ctx context.Context, needs int, forWhat string) error {
	for {
		// The members are listed after the log is read, as they register before they read it.
		state, err := mgr.control.State(ctx)
		if err != nil || state.Protocol >= needs {
			return err
		}
		if err := mgr.MayUpgrade(ctx, state, needs, forWhat); err != nil {
			return err
		}
		entry := log.Entry{Kind: log.KindRequire, Protocol: log.Protocol}
		if state.Required >= log.Protocol {
			if err := mgr.addSums(ctx); err != nil {
				return err
			}
			if entry, err = mgr.upgradeEntry(ctx, state); err != nil {
				return err
			}
		}
		next, err := mgr.control.Append(ctx, state, entry)
		if err != nil && !errors.Is(err, control.ErrConflict) {
			return err
		}
		if err == nil && entry.Kind == log.KindUpgrade {
			mgr.carryOver(ctx, next)
		}
	}
}

// upgradeEntry returns the entry that ends an upgrade. Routes that the log has stay, as only a failover changes them.
func (mgr *Manager) upgradeEntry(ctx context.Context, state *log.State) (log.Entry, error) {
	if state.Protocol < log.Protocol2 {
		return mgr.firstEntry(ctx, log.KindUpgrade)
	}
	return log.Entry{Kind: log.KindUpgrade, Protocol: log.Protocol, Routes: state.Routes}, nil
}

// firstEntry returns the entry with which this release's protocol comes into use, with what that needs to
// know of the tables.
func (mgr *Manager) firstEntry(ctx context.Context, kind log.Kind) (entry log.Entry, err error) {
	entry = log.Entry{Kind: kind, Protocol: log.Protocol}
	if entry.Routes, err = mgr.probe(ctx, mgr.m.Tables.OwnRoutes()); err != nil {
		return entry, err
	}
	entry.Order, err = mgr.m.Tables.SampleOrder(ctx, kind == log.KindUpgrade)
	return entry, err
}

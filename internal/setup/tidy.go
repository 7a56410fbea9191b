package setup

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Tidy makes the target stand alone, once no member depends on seals or intents.
//
// A translator checks its configuration against the marker, and learns from it whom to refuse. So the
// marker stays unless the target is for direct use. Nothing else of the meta family does, unless writes still need
// its tokens: a row whose data has all been collected must be gone.
func (mgr *Manager) Tidy(ctx context.Context, state *log.State, direct bool) error {
	target, err := mgr.describe(ctx, mgr.cfg.Target)
	if err != nil {
		return err
	}
	if direct && target != nil && target.ColumnFamilies[meta.Family] == nil {
		return nil
	}
	marker, err := mgr.m.Pairing.ReadMarker(ctx, mgr.m.Tables.Target)
	if err != nil || (marker != nil && marker.Alone) {
		return err
	}
	if err := fleet.AwaitAll(ctx, mgr.cfg, mgr.control, state.Of(tenants.Everyone).MoveSeq, "the finish"); err != nil {
		return err
	}
	if mapping := mgr.m.Mapper.Layout.AtVersion(state.LayoutVersion); !mapping.Native() && !mapping.ByFamily() {
		return mgr.m.Pairing.Record(ctx)
	}
	if direct {
		if err := mgr.recordNames(ctx, state); err != nil {
			return err
		}
	}
	if marker != nil || direct {
		err = mgr.admin(ctx, mgr.cfg.Target, func(a *bt.TableAdmin) error { return a.DropProtectedFamily(ctx, meta.Family) })
	}
	if err != nil || direct {
		return err
	}
	err = mgr.admin(ctx, mgr.cfg.Target, func(a *bt.TableAdmin) error {
		return a.AddFamily(ctx, row.Family{Name: meta.Family})
	})
	if err != nil {
		return err
	}
	alone := mgr.m.Pairing.MarkerOf(state)
	alone.Alone = true
	_, err = mgr.m.Pairing.SwapMarker(ctx, nil, alone, state.Snapshot())
	return err
}

// UnprotectControl lets the control table be deleted, now that nothing depends on it.
func (mgr *Manager) UnprotectControl(ctx context.Context) error {
	table, err := mgr.describe(ctx, mgr.cfg.Control)
	if err != nil || !table.GetDeletionProtection() {
		return err
	}
	return mgr.admin(ctx, mgr.cfg.Control, func(a *bt.TableAdmin) error { return a.Protect(ctx, false) })
}

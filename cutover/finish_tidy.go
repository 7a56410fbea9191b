package cutover

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// tidy makes the target stand alone, once no member depends on seals or intents.
//
// A translator checks its configuration against the marker, and learns from it whom to refuse. So the
// marker stays unless the target is for direct use. Under copy nothing else of the meta family does.
func (d *Driver) tidy(ctx context.Context, state *log.State, direct bool) error {
	target, err := d.describe(ctx, d.cfg.Target)
	if err != nil {
		return err
	}
	if direct && target != nil && target.ColumnFamilies[meta.Family] == nil {
		return nil
	}
	marker, err := d.m.Pairing.ReadMarker(ctx, d.m.Tables.Target)
	if err != nil || (marker != nil && marker.Alone) {
		return err
	}
	if err := d.strictly(ctx, state.Of(tenants.Everyone).MoveSeq, "the finish"); err != nil {
		return err
	}
	if !d.m.Mapper.Layout.Native() {
		return d.m.Pairing.Record(ctx)
	}
	if marker != nil || direct {
		err = d.admin(ctx, d.cfg.Target, func(a *bt.TableAdmin) error { return a.DropProtectedFamily(ctx, meta.Family) })
	}
	if err != nil || direct {
		return err
	}
	err = d.admin(ctx, d.cfg.Target, func(a *bt.TableAdmin) error { return a.AddFamily(ctx, row.Family{Name: meta.Family}) })
	if err != nil {
		return err
	}
	alone := d.m.Pairing.MarkerOf(state)
	alone.Alone = true
	_, err = d.m.Pairing.SwapMarker(ctx, nil, alone, state.Snapshot())
	return err
}

// unprotectControl lets the control table be deleted, now that nothing depends on it.
func (d *Driver) unprotectControl(ctx context.Context) error {
	table, err := d.describe(ctx, d.cfg.Control)
	if err != nil || !table.GetDeletionProtection() {
		return err
	}
	return d.admin(ctx, d.cfg.Control, func(a *bt.TableAdmin) error { return a.Protect(ctx, false) })
}

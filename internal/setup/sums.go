package setup

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// needsSums reports whether the control table is to have [control.SumFamily].
func (lt *liveTables) needsSums() bool {
	switch {
	case lt.controlSchema != nil && lt.controlSchema.Family(control.SumFamily().Name) != nil:
		return true // an upgrade may have got no further than that
	case lt.state != nil:
		return lt.state.Protocol >= log.Protocol3
	case lt.marker != nil:
		return lt.marker.Format >= log.Protocol3
	}
	return true
}

// addSums belongs between an upgrade's two entries: no earlier release starts, and no member needs it yet.
func (mgr *Manager) addSums(ctx context.Context) error {
	add := func(a *bt.TableAdmin) error { return a.AddFamily(ctx, control.SumFamily()) }
	if err := mgr.admin(ctx, mgr.cfg.Control, add); err != nil {
		return fmt.Errorf("upgrade the control table, which `%s` also does: %w", suggest.Init.Line(mgr.cfg), err)
	}
	return nil
}

// carryOver adds up the evidence from before the upgrade, if the members acknowledge that promptly. Otherwise the
// next step up or a guard does, and until then it is read as before.
func (mgr *Manager) carryOver(ctx context.Context, state *log.State) {
	waiting, cancel := context.WithTimeout(ctx, interval.Overdue(mgr.cfg.LiveTiming()))
	_ = mgr.control.Await(waiting, state.UpgradeSeq, state.At) // carrying over checks for itself
	cancel()
	if _, err := evidence.CarryOver(ctx, mgr.control, state); err != nil {
		mgr.cfg.Logger.WarnContext(ctx, "the evidence from before the upgrade is not added up yet", "error", err)
	}
}

package setup

import (
	"context"
	"errors"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/row"
)

// ownTable is the control or the journal table.
type ownTable struct {
	place  config.Table
	origin log.Origin
	// families are those that init gives it. The one that holds the log comes last.
	families []row.Family
	// protects means that init gives it deletion protection.
	protects bool
}

func (mgr *Manager) controlTable(f log.Footprint) ownTable {
	families := append([]row.Family{control.SumFamily()}, control.Schema().Families...) // the log's goes last
	return ownTable{place: mgr.cfg.Control, origin: f.Control, families: families, protects: true}
}

func (mgr *Manager) journalTable(f log.Footprint) ownTable {
	return ownTable{place: mgr.cfg.Journal(), origin: f.Journal, families: journal.Schema().Families}
}

// ownClearing says in words how a table is cleared, or "" if it is not, and notes why it stays.
func (a *abort) ownClearing(ctx context.Context, t ownTable) (string, error) {
	table, err := a.describe(ctx, t.place)
	name := t.place.Name()
	switch {
	case err != nil || table == nil:
		return "", err
	case table.ColumnFamilies[log.MadeFamily] != nil:
		return "delete table " + name, nil
	case t.origin.Used:
		a.keeps(name, "it held rows before the migration, so nothing is removed from it")
		return "", nil
	case t.origin.Existed:
		a.keeps(name, "it existed before the migration")
	case t.origin.Made:
		a.keeps(name, "it is no longer the table that init created")
	default:
		a.keeps(name, unrecorded)
	}
	return "empty table " + name, nil
}

// clearOwn deletes a table that init created, and leaves another as init found it. Its last change removes the log.
func (c clearer) clearOwn(ctx context.Context, t ownTable) error {
	table, err := c.describe(ctx, t.place)
	if err != nil || table == nil {
		return err
	}
	if table.ColumnFamilies[log.MadeFamily] != nil {
		if err := c.protect(ctx, t.place, table.DeletionProtection, false); err != nil {
			return err
		}
		return c.change(ctx, t.place, (*bt.TableAdmin).Delete)
	}
	if t.origin.Used {
		return nil
	}
	if t.protects {
		if err := c.protect(ctx, t.place, table.DeletionProtection, t.origin.Protected); err != nil {
			return err
		}
	}
	emptied := false
	for _, f := range t.families {
		found := slices.ContainsFunc(t.origin.Families, func(had row.Family) bool { return had.Name == f.Name })
		emptied = t.origin.Existed && !found
		if !emptied {
			continue
		}
		drop := func(a *bt.TableAdmin, ctx context.Context) error { return a.DropProtectedFamily(ctx, f.Name) }
		if err := c.change(ctx, t.place, drop); err != nil {
			return err
		}
		c.still = func(context.Context) error { return nil } // the table can no longer be read
	}
	if emptied && len(t.origin.Families) == 0 {
		return nil
	}
	return c.change(ctx, t.place, (*bt.TableAdmin).DeleteRows)
}

// undoInit removes what an init made that was killed before it began the log. noLog is the error that says so.
func (a *abort) undoInit(ctx context.Context, noLog error) (actions []action, err error) {
	old, err := a.readLeftover(ctx, log.Leftover{Table: a.cfg.Target.Name()})
	if err != nil {
		return nil, err
	}
	claimed, err := a.claimedTarget(ctx, old)
	if err != nil {
		return nil, err
	}
	// If there was a log, only that can say whether the source is still whole.
	if old.marker != nil || (claimed != nil && claimed.marker != nil) {
		return nil, noLog
	}
	a.result.Complete = true
	table, err := a.describe(ctx, a.cfg.Control)
	if err != nil || table == nil {
		return nil, err
	}
	footprint, _, err := a.readDraft(ctx)
	if err != nil || (footprint == nil && table.ColumnFamilies[log.MadeFamily] == nil) {
		return nil, err
	}
	c := clearer{Manager: a.Manager, still: a.checkNoLog}
	if footprint == nil {
		footprint = &log.Footprint{Journal: log.Origin{Used: true}} // nothing is known of one that init did not create
	} else {
		old.plan(*footprint, &log.State{})
		what, stays := old.clearing(false)
		a.keeps(old.Table, stays)
		actions = append(actions, action{what: what, do: func(ctx context.Context) error {
			if err := c.withdrawClaim(ctx, old, true); err != nil {
				return err
			}
			return c.clearTarget(ctx, old, false, nil)
		}})
	}
	for _, t := range []ownTable{a.journalTable(*footprint), a.controlTable(*footprint)} {
		what, err := a.ownClearing(ctx, t)
		if err != nil {
			return nil, err
		}
		if what != "" {
			actions = append(actions, action{what: what, do: func(ctx context.Context) error { return c.clearOwn(ctx, t) }})
		}
	}
	return actions, nil
}

func (a *abort) checkNoLog(ctx context.Context) error {
	_, err := a.control.State(ctx)
	switch {
	case errors.Is(err, control.ErrNoLog):
		return nil
	case err != nil:
		return err
	}
	return a.overtakenAt(suggest.Abort)
}

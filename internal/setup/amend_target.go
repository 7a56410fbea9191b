package setup

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
)

// cleared returns the schema that the table will have once it is cleared for use again, or nil if it is gone.
// It has the names that the application will then have for the families.
func (old *oldTarget) cleared(names *rename.Families) *row.Schema {
	if old.schema == nil {
		return nil
	}
	schema := row.Schema{Micros: old.schema.Micros}
	for _, name := range old.others() {
		schema.Families = append(schema.Families, *old.schema.Family(name))
	}
	if old.Origin.Known() {
		schema.Families = append(schema.Families, old.Origin.Families...)
	}
	return new(rename.Schema(schema, names.Shown))
}

// endAmendment sets up the target of the amendment that entry stopSeq began, and lets tenants move again.
func (mgr *Manager) endAmendment(ctx context.Context, stopSeq int64) error {
	// A second init may have been clearing the same table.
	if err := mgr.control.Settle(ctx); err != nil {
		return err
	}
	lt, err := mgr.readTables(ctx)
	if err != nil {
		return err
	}
	if lt.state == nil {
		return lt.noLog
	}
	record := func(ctx context.Context, decide func(*log.State) *log.Entry) error {
		_, err := mgr.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			if state.StopSeq != stopSeq || !state.Amending || state.Leftover != nil {
				return nil, mgr.overtakenAt(suggest.Init)
			}
			return decide(state), nil
		})
		return err
	}
	if err := record(ctx, func(*log.State) *log.Entry { return nil }); err != nil {
		return err
	}
	if err := lt.prepareTarget(ctx); err != nil {
		return err
	}
	routes, err := mgr.probe(ctx, mgr.m.Tables.OwnRoutes())
	if err != nil {
		return err
	}
	reached := &log.Entry{Kind: log.KindRoutes, Routes: routes}
	if err := record(ctx, func(*log.State) *log.Entry { return reached }); err != nil {
		return err
	}
	if err := lt.forget(ctx); err != nil {
		return err
	}
	if err := lt.markTarget().do(ctx); err != nil {
		return err
	}
	resume := lt.mayResume(ctx)
	err = record(ctx, func(state *log.State) *log.Entry {
		unskipped := pick.Where(state, resume, func(s log.Standing) bool { return !s.Skipped })
		return &log.Entry{Kind: log.KindAmended, Tenants: unskipped}
	})
	if err != nil {
		return err
	}
	return mgr.m.Pairing.Record(ctx)
}

// prepareTarget creates what is missing of the tables, for the families that the log has, and claims the source.
func (lt *liveTables) prepareTarget(ctx context.Context) (err error) {
	if lt.shape, err = lt.m.Mapper.NewShape(lt.state.Schema); err != nil {
		return err
	}
	want := withMeta(lt.shape.Target)
	if err := lt.checkCleared(ctx, want); err != nil {
		return err
	}
	want.Families = inOrder(want.Families, lt.state.Order.Families())
	own, err := lt.controlTableActions()
	if err != nil {
		return err
	}
	target, err := lt.tableActions(lt.cfg.Target, lt.target, want)
	if err != nil {
		return err
	}
	claim, err := lt.claimActions(ctx)
	if err != nil {
		return err
	}
	for _, a := range slices.Concat(own, target, claim) {
		if err := a.do(ctx); err != nil {
			return err
		}
	}
	// The table was given the source's row key schema when it had the source's keys.
	if lt.state.Footprint.Target.Made && !lt.m.Mapper.Layout.Identity() &&
		lt.described[lt.cfg.Target].GetRowKeySchema() != nil {
		return lt.admin(ctx, lt.cfg.Target, func(a *bt.TableAdmin) error { return a.DropKeySchema(ctx) })
	}
	return nil
}

// checkCleared refuses a target that somebody else has taken or filled since the amendment began.
func (lt *liveTables) checkCleared(ctx context.Context, want row.Schema) error {
	if lt.marker != nil {
		return lt.pairing()
	}
	if !lt.targetUsed {
		return nil
	}
	first, err := lt.m.Pairing.FirstFamily(ctx)
	if err != nil || want.Family(first) == nil {
		return err
	}
	return refusePairing("name a target that is empty or does not exist",
		"the target %s already holds rows", lt.cfg.Target.Name())
}

// forget removes what the control table holds about the rows as they were to be.
func (lt *liveTables) forget(ctx context.Context) error {
	if err := job.Forget(ctx, lt.control); err != nil || !lt.state.Renamed {
		return err
	}
	return roster.Forget(ctx, lt.control)
}

// mayResume returns the tenants that were at replicate, if the gate before that stage is open for the new file.
func (lt *liveTables) mayResume(ctx context.Context) []string {
	if len(lt.state.Resume) == 0 {
		return nil
	}
	for _, check := range lt.Examine(ctx) {
		// The check of the tables fails until the amendment has ended.
		if check.Status == status.CheckFailed && check.Name != "tables" {
			lt.cfg.Logger.WarnContext(ctx, "tenants stay at pending, as a check of doctor's fails",
				"tenants", text.Some(lt.state.Resume), "check", check.Name, "detail", check.Detail)
			return nil
		}
	}
	return lt.state.Resume
}

package setup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// CheckTargetProfile checks the app profile through which translators write. It needs no control table.
func (mgr *Manager) CheckTargetProfile(ctx context.Context) status.Check {
	const name = "app-profiles"
	p := mgr.newProfiles()
	for _, profile := range []string{mgr.cfg.Target.AppProfile, mgr.cfg.Target.BatchAppProfile} {
		fault, err := p.fault(ctx, tenants.ProfileUse{Table: tenants.TargetTable, Profile: profile})
		whose := fmt.Sprintf("the target's app profile %q", cmp.Or(profile, "default"))
		switch {
		case grpcstatus.Code(err) == codes.Unimplemented:
			return skipped(name, "this emulator has no app profiles")
		case err != nil:
			return failed(name, "%s cannot be read: %v", whose, err)
		case fault != "":
			return failed(name, "%s %s", whose, fault)
		}
	}
	return passed(name, "the table is written in a single cluster, which allows single-row transactions")
}

// RefuseChangedSource returns a refusal if the source's families are no longer those with which the migration
// finished, and the target has not had the same change. Whoever made it expects init to pass it on, as it used to.
func (mgr *Manager) RefuseChangedSource(ctx context.Context, finishedWith row.Schema) error {
	table, err := mgr.describe(ctx, mgr.cfg.Source)
	if grpcstatus.Code(err) == codes.PermissionDenied { // it has been taken out of use
		return nil
	}
	source, errSchema := schemaOf(table)
	if err != nil || errSchema != nil || source == nil || source.Family(meta.Family) != nil {
		return cmp.Or(err, errSchema)
	}
	current, err := mgr.finishedFamilies(ctx)
	if err != nil {
		return err
	}
	kept := mgr.m.Mapper.Rules.Schema
	lacking := compareSchemas(kept(current), kept(*source))
	var ignored []string
	for _, change := range compareSchemas(kept(finishedWith), kept(*source)) {
		if slices.Contains(lacking, change) {
			ignored = append(ignored, change)
		}
	}
	if len(ignored) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: "finished",
		Reason: fmt.Sprintf("the source's families have changed (%s), but the migration has finished and follows "+
			"them no more", strings.Join(ignored, ", ")),
		Next: "make that change with " + suggest.Schema.Line(mgr.cfg) + ", from a file with `finished: true`",
	}
}

// finishedFamilies returns the families that the application has in a finished target.
func (mgr *Manager) finishedFamilies(ctx context.Context) (row.Schema, error) {
	definition, err := marks.LoadDefinition(ctx, mgr.m.Tables.Target, mgr.cfg.LiveTiming().WriteTimeout)
	if err != nil {
		return row.Schema{}, err
	}
	if definition.Finished() && !mgr.m.Mapper.Layout.Native() {
		return definition.Revision.Families.Schema, nil
	}
	table, err := mgr.describe(ctx, mgr.cfg.Target)
	if err != nil || table == nil {
		return row.Schema{}, err
	}
	return bt.SchemaOf(table)
}

// recordNames keeps, for a target that is about to lose its marker, the names that the application may know it by.
func (mgr *Manager) recordNames(ctx context.Context, state *log.State) error {
	return claim.Claims{Config: mgr.cfg}.Conclude(ctx, strings.Fields(state.Identity.Formerly))
}

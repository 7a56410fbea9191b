package setup

import (
	"context"
	"fmt"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/tenants"
)

// settingsFor returns the settings with which a table is created, and words for them.
//
// The target gets those of the source's that only protect it. A change stream would take in the whole
// backfill, and IAM bindings would let others write behind the proxy, so doctor only points those out.
func (lt *liveTables) settingsFor(t config.Table) (words string, settings *adminpb.Table) {
	source, settings := lt.described[lt.cfg.Source], &adminpb.Table{}
	var carried []string
	if t == lt.cfg.Control || (t == lt.cfg.Target && source.DeletionProtection) {
		settings.DeletionProtection = true
		carried = append(carried, "deletion protection")
	}
	if policy := source.GetAutomatedBackupPolicy(); t == lt.cfg.Target && policy != nil {
		// Its locations are zones of the source's instance.
		if len(policy.Locations) == 0 || t.InstanceName() == lt.cfg.Source.InstanceName() {
			settings.AutomatedBackupConfig = source.AutomatedBackupConfig
			carried = append(carried, "the source's automated backups")
		}
	}
	if t == lt.cfg.Target && lt.m.Mapper.Layout.Identity() && len(source.GetRowKeySchema().GetFields()) > 0 {
		settings.RowKeySchema = source.RowKeySchema
		carried = append(carried, "the source's row key schema")
	}
	if len(carried) > 0 {
		words = ", with " + strings.Join(carried, " and ")
	}
	return words, settings
}

// protectionActions protects a control table that was created without.
func (lt *liveTables) protectionActions() []action {
	table := lt.described[lt.cfg.Control]
	if table == nil || table.DeletionProtection || lt.state == nil || lt.state.Finished() {
		return nil
	}
	protect := func(ctx context.Context) error {
		return lt.admin(ctx, lt.cfg.Control, func(a *bt.TableAdmin) error { return a.Protect(ctx, true) })
	}
	return []action{{what: "protect " + lt.cfg.Control.Table + " from deletion", do: protect}}
}

// refuseTiers refuses tiered storage for the tables that hold cells at timestamp zero: tokens, intents, the
// log and packed rows. It would take them for ancient, and a node reads some 100 rows a second from there.
func (lt *liveTables) refuseTiers() error {
	for _, t := range []config.Table{lt.cfg.Target, lt.cfg.Control, lt.cfg.Journal()} {
		if lt.described[t].GetTieredStorageConfig().GetInfrequentAccess() != nil {
			return &tenants.Refusal{
				Gate: "tiers",
				Reason: fmt.Sprintf("%s has tiered storage, which would move the migration's cells at timestamp 0 to the "+
					"slow tier", t.Name()),
				Next: "remove that table's tiered storage rule; a copy can have it again after finish",
			}
		}
	}
	return nil
}

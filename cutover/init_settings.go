package cutover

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
func (s *site) settingsFor(t config.Table) (words string, settings *adminpb.Table) {
	source, settings := s.described[s.cfg.Source], &adminpb.Table{}
	var carried []string
	if t == s.cfg.Control || (t == s.cfg.Target && source.DeletionProtection) {
		settings.DeletionProtection = true
		carried = append(carried, "deletion protection")
	}
	if policy := source.GetAutomatedBackupPolicy(); t == s.cfg.Target && policy != nil {
		// Its locations are zones of the source's instance.
		if len(policy.Locations) == 0 || t.InstanceName() == s.cfg.Source.InstanceName() {
			settings.AutomatedBackupConfig = source.AutomatedBackupConfig
			carried = append(carried, "the source's automated backups")
		}
	}
	if t == s.cfg.Target && s.m.Mapper.Layout.Identity() && len(source.GetRowKeySchema().GetFields()) > 0 {
		settings.RowKeySchema = source.RowKeySchema
		carried = append(carried, "the source's row key schema")
	}
	if len(carried) > 0 {
		words = ", with " + strings.Join(carried, " and ")
	}
	return words, settings
}

// planProtection protects a control table that was created without.
func (s *site) planProtection() []action {
	table := s.described[s.cfg.Control]
	if table == nil || table.DeletionProtection || s.state == nil || s.state.Finished() {
		return nil
	}
	protect := func(ctx context.Context) error {
		return s.admin(ctx, s.cfg.Control, func(a *bt.TableAdmin) error { return a.Protect(ctx, true) })
	}
	return []action{{what: "protect " + s.cfg.Control.Table + " from deletion", do: protect}}
}

// refuseTiers refuses tiered storage for the tables that hold cells at timestamp zero: tokens, intents, the
// log and packed rows. It would take them for ancient, and a node reads some 100 rows a second from there.
func (s *site) refuseTiers() error {
	for _, t := range []config.Table{s.cfg.Target, s.cfg.Control, s.cfg.Journal()} {
		if s.described[t].GetTieredStorageConfig().GetInfrequentAccess() != nil {
			return &tenants.Refusal{
				Gate:   "tiers",
				Reason: fmt.Sprintf("%s has tiered storage, which would move the migration's cells at timestamp 0 to the slow tier", t.Name()),
				Next:   "remove that table's tiered storage rule; a copy can have it again after finish",
			}
		}
	}
	return nil
}

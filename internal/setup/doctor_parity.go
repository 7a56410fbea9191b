package setup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/status"
)

// checkParity lists what the source has and the target lacks. From stop-write on, the target is the table.
func (lt *liveTables) checkParity(ctx context.Context) status.Check {
	const name = "parity"
	if lt.target == nil {
		return skipped(name, "the target does not exist yet")
	}
	source, errSource := lt.readSettings(ctx, lt.cfg.Source)
	target, errTarget := lt.readSettings(ctx, lt.cfg.Target)
	lacks := target.lacks(source, lt.m.Mapper.Layout.Identity())
	if lt.state != nil && lt.m.Mapper.Layout.AnyNative() && lt.state.Order.TargetDiffers() {
		lacks = append(lacks, "its order of families, which decides what a limit on a row's cells returns without the proxy")
	}
	err := cmp.Or(errSource, errTarget)
	switch {
	case len(lacks) > 0:
		return warned(name, "before stop-write, give the target what the source has: %s", strings.Join(lacks, "; "))
	case err != nil:
		return warned(name, "cannot compare all of the tables' settings: %v", err)
	}
	return passed(name,
		"the target has the source's protection, backups, replication, encryption, change stream, key schema and IAM")
}

// settings are a table's, as far as they could be read.
type settings struct {
	*adminpb.Table
	policy *iampb.Policy
}

func (mgr *Manager) readSettings(ctx context.Context, t config.Table) (found settings, err error) {
	err = mgr.admin(ctx, t, func(a *bt.TableAdmin) (err error) {
		if found.Table, err = a.DescribeFully(ctx); err != nil {
			return err
		}
		found.policy, err = a.Policy(ctx)
		return err
	})
	if grpcstatus.Code(err) == codes.Unimplemented {
		err = nil
	}
	return found, err
}

func (t settings) lacks(source settings, sameKeys bool) (lacks []string) {
	if t.Table == nil || source.Table == nil {
		return nil
	}
	add := func(lacking bool, what string) {
		if lacking {
			lacks = append(lacks, what)
		}
	}
	add(source.DeletionProtection && !t.DeletionProtection, "deletion protection")
	add(source.backedUp() && !t.backedUp(), "automated backups")
	add(len(source.ClusterStates) > len(t.ClusterStates),
		fmt.Sprintf("replication to %d clusters", len(source.ClusterStates)))
	add(source.ownKey() && !t.ownKey(), "a customer-managed encryption key")
	add(source.ChangeStreamConfig != nil && t.ChangeStreamConfig == nil, "a change stream")
	if len(source.GetRowKeySchema().GetFields()) > 0 {
		differs := sameKeys && !proto.Equal(source.RowKeySchema, t.RowKeySchema)
		add(len(t.GetRowKeySchema().GetFields()) == 0 || differs, "a row key schema")
	}
	if t.policy != nil {
		missing := job.Without(source.grants(), t.grants())
		add(len(missing) > 0, "table IAM bindings ("+text.Some(missing)+")")
	}
	return lacks
}

func (t settings) backedUp() bool {
	return t.GetAutomatedBackupPolicy() != nil || t.GetEffectiveAutomatedBackupPolicy() != nil
}

func (t settings) ownKey() bool {
	for _, cluster := range t.ClusterStates {
		for _, info := range cluster.GetEncryptionInfo() {
			if info.GetEncryptionType() == adminpb.EncryptionInfo_CUSTOMER_MANAGED_ENCRYPTION {
				return true
			}
		}
	}
	return false
}

// grants lists each role of each principal, sorted.
func (t settings) grants() (grants []string) {
	for _, binding := range t.policy.GetBindings() {
		for _, member := range binding.Members {
			grants = append(grants, member+"="+binding.Role)
		}
	}
	slices.Sort(grants)
	return grants
}

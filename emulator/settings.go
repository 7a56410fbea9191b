package emulator

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

const day = 24 * time.Hour

// updatable lists the settings of a table. Only deletion protection has an effect here.
var updatable = []string{
	"deletion_protection", "change_stream_config", "automated_backup_policy", "row_key_schema", "tiered_storage_config",
}

func (db *database) getTable(req *adminpb.GetTableRequest) (described *adminpb.Table, err error) {
	err = db.update(req.Name, func(t *table) error {
		described = t.describe(req.View)
		return nil
	})
	return described, err
}

// describe returns the fields that belong to a view.
func (t *table) describe(view adminpb.Table_View) *adminpb.Table {
	described := &adminpb.Table{Name: t.name}
	full := view == adminpb.Table_FULL
	if full || view == adminpb.Table_SCHEMA_VIEW || view == adminpb.Table_VIEW_UNSPECIFIED {
		described = proto.CloneOf(t.schema)
		if policy := described.GetAutomatedBackupPolicy(); !policy.GetDisabled() {
			described.EffectiveAutomatedBackupPolicy = policy
		}
	}
	replication := full || view == adminpb.Table_REPLICATION_VIEW
	encryption := full || view == adminpb.Table_ENCRYPTION_VIEW
	if !replication && !encryption {
		return described
	}
	described.ClusterStates = map[string]*adminpb.Table_ClusterState{}
	for _, replica := range t.replicas {
		state := &adminpb.Table_ClusterState{}
		if replication {
			state.ReplicationState = adminpb.Table_ClusterState_READY
		}
		if encryption {
			state.EncryptionInfo = []*adminpb.EncryptionInfo{encryptionInfo(t.instance.encryptionKey())}
		}
		described.ClusterStates[replica.cluster] = state
	}
	return described
}

func encryptionInfo(key string) *adminpb.EncryptionInfo {
	if key == "" {
		return &adminpb.EncryptionInfo{EncryptionType: adminpb.EncryptionInfo_GOOGLE_DEFAULT_ENCRYPTION}
	}
	return &adminpb.EncryptionInfo{
		EncryptionType: adminpb.EncryptionInfo_CUSTOMER_MANAGED_ENCRYPTION,
		KmsKeyVersion:  key + "/cryptoKeyVersions/1",
	}
}

// updateTable takes effect at once. Its operation lasts as long as the instance's replication lag.
func (db *database) updateTable(req *adminpb.UpdateTableRequest) (op *longrunningpb.Operation, err error) {
	paths := req.GetUpdateMask().GetPaths()
	for _, path := range paths {
		if field, _, _ := strings.Cut(path, "."); !slices.Contains(updatable, field) {
			return nil, status.Errorf(codes.Unimplemented, "the emulator cannot update %q", path)
		}
	}
	err = db.update(req.GetTable().GetName(), func(t *table) error {
		schema, err := merged(t.schema, req.Table, paths)
		if err != nil {
			return err
		}
		if err := checkKeySchemaChange(t.schema.RowKeySchema, schema.RowKeySchema, req.IgnoreWarnings); err != nil {
			return err
		}
		if err := checkSettings(schema); err != nil {
			return err
		}
		t.schema = schema
		op, err = db.operations.start(t.name, schema, time.Duration(t.instance.lag.Load()))
		return err
	})
	return op, err
}

func checkKeySchemaChange(old, given *adminpb.Type_Struct, ignoreWarnings bool) error {
	switch {
	case old == nil || proto.Equal(old, given):
		return nil
	case given != nil:
		return invalid("a row key schema can be added or removed, but not changed")
	case !ignoreWarnings:
		return invalid("removing a row key schema needs ignore_warnings")
	}
	return nil
}

func checkKeySchema(keys *adminpb.Type_Struct, families map[string]*adminpb.ColumnFamily) error {
	encoding := keys.GetEncoding()
	switch {
	case keys == nil:
		return nil
	case encoding.GetEncoding() == nil:
		return invalid("a row key schema needs an encoding")
	case encoding.GetDelimitedBytes() != nil && len(encoding.GetDelimitedBytes().Delimiter) == 0:
		return invalid("a delimited row key schema needs a delimiter")
	case encoding.GetSingleton() != nil && len(keys.Fields) != 1:
		return invalid("a singleton row key schema has exactly one field")
	}
	for _, field := range keys.Fields {
		_, taken := families[field.FieldName]
		if taken || slices.Contains([]string{"", "_key", "_timestamp"}, field.FieldName) {
			return invalid("a row key field cannot be named %q, which is empty, reserved or a family", field.FieldName)
		}
	}
	return nil
}

func checkSettings(schema *adminpb.Table) error {
	if err := checkKeySchema(schema.RowKeySchema, schema.ColumnFamilies); err != nil {
		return err
	}
	if stream := schema.ChangeStreamConfig; stream != nil && !within(stream.RetentionPeriod, day, 7*day) {
		return invalid("a change stream's retention period must be from 1 to 7 days")
	}
	backups := schema.GetAutomatedBackupPolicy()
	if backups == nil || backups.Disabled {
		return nil
	}
	if !within(backups.RetentionPeriod, 3*day, 90*day) {
		return invalid("the retention period of automated backups must be from 3 to 90 days")
	}
	if backups.Frequency != nil && backups.Frequency.AsDuration() != day {
		return invalid("the frequency of automated backups must be 24 hours")
	}
	return nil
}

func within(d *durationpb.Duration, least, most time.Duration) bool {
	return d.AsDuration() >= least && d.AsDuration() <= most
}

// A table's IAM policy is stored and never enforced. Its etag counts the changes.

func (db *database) getIamPolicy(req *iampb.GetIamPolicyRequest) (policy *iampb.Policy, err error) {
	err = db.update(req.Resource, func(t *table) error {
		policy = t.policy
		return nil
	})
	return policy, err
}

func (db *database) setIamPolicy(req *iampb.SetIamPolicyRequest) (*iampb.Policy, error) {
	if req.Policy == nil {
		return nil, invalid("policy is required")
	}
	policy := proto.CloneOf(req.Policy)
	return policy, db.update(req.Resource, func(t *table) error {
		if len(policy.Etag) > 0 && !bytes.Equal(policy.Etag, t.policy.Etag) {
			return status.Error(codes.Aborted, "the policy has changed since it was read")
		}
		t.policyChanges++
		policy.Etag = []byte(strconv.Itoa(t.policyChanges))
		t.policy = policy
		return nil
	})
}

// testIamPermissions grants everything that is asked for.
func (db *database) testIamPermissions(
	req *iampb.TestIamPermissionsRequest,
) (*iampb.TestIamPermissionsResponse, error) {
	_, err := db.table(req.Resource)
	return &iampb.TestIamPermissionsResponse{Permissions: req.Permissions}, err
}

package emulator

import (
	"bytes"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
)

var validTableID = regexp.MustCompile(`^[_a-zA-Z0-9][-_.a-zA-Z0-9]*$`)

const maxTableIDBytes = 50

func (db *database) createTable(req *adminpb.CreateTableRequest) (*adminpb.Table, error) {
	t, err := newTable(db.store, req)
	if err != nil {
		return nil, err
	}
	bare := &adminpb.Table{Granularity: t.schema.Granularity, ColumnFamilies: map[string]*adminpb.ColumnFamily{}}
	for name := range t.schema.ColumnFamilies {
		bare.ColumnFamilies[name] = &adminpb.ColumnFamily{}
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if _, err := db.store.CreateTable(context.Background(), &adminpb.CreateTableRequest{Parent: req.Parent, TableId: req.TableId, Table: bare}); err != nil {
		return nil, err
	}
	db.tables[t.name] = t
	return proto.CloneOf(t.schema), nil
}

func newTable(s store, req *adminpb.CreateTableRequest) (*table, error) {
	if len(req.TableId) > maxTableIDBytes || !validTableID.MatchString(req.TableId) {
		return nil, invalid("table id %q must match %s and have at most %d characters", req.TableId, validTableID, maxTableIDBytes)
	}
	t := &table{name: req.Parent + "/tables/" + req.TableId, store: s, index: newIndex(), schema: &adminpb.Table{}}
	proto.Merge(t.schema, req.GetTable())
	t.schema.Name = t.name
	if t.schema.Granularity == adminpb.Table_TIMESTAMP_GRANULARITY_UNSPECIFIED {
		t.schema.Granularity = adminpb.Table_MILLIS
	}
	for name, family := range t.schema.ColumnFamilies {
		if err := checkFamily(name, family); err != nil {
			return nil, err
		}
	}
	for _, split := range req.InitialSplits {
		if err := checkKey(split.Key); err != nil {
			return nil, err
		}
		t.splits = append(t.splits, split.Key)
	}
	slices.SortFunc(t.splits, bytes.Compare)
	t.splits = slices.CompactFunc(t.splits, bytes.Equal)
	return t, nil
}

func (db *database) getTable(req *adminpb.GetTableRequest) (schema *adminpb.Table, err error) {
	err = db.update(req.Name, func(t *table) error {
		schema = proto.CloneOf(t.schema)
		return nil
	})
	return schema, err
}

func (db *database) listTables(req *adminpb.ListTablesRequest) (*adminpb.ListTablesResponse, error) {
	db.mu.RLock()
	defer db.mu.RUnlock()
	reply := &adminpb.ListTablesResponse{}
	for _, name := range slices.Sorted(maps.Keys(db.tables)) {
		if strings.HasPrefix(name, req.Parent+"/tables/") {
			reply.Tables = append(reply.Tables, &adminpb.Table{Name: name})
		}
	}
	return reply, nil
}

// updateTable records settings, of which only deletion protection has an effect.
func (db *database) updateTable(req *adminpb.UpdateTableRequest) (*longrunningpb.Operation, error) {
	paths := req.GetUpdateMask().GetPaths()
	if len(paths) == 0 {
		return nil, invalid("update_mask is required")
	}
	var result *anypb.Any
	err := db.update(req.GetTable().GetName(), func(t *table) (err error) {
		schema, given := proto.CloneOf(t.schema), proto.CloneOf(req.Table)
		for _, path := range paths {
			switch field, _, _ := strings.Cut(path, "."); field {
			case "deletion_protection":
				schema.DeletionProtection = given.DeletionProtection
			case "change_stream_config":
				schema.ChangeStreamConfig = given.ChangeStreamConfig
			case "automated_backup_policy":
				schema.AutomatedBackupConfig = given.AutomatedBackupConfig
			case "row_key_schema":
				schema.RowKeySchema = given.RowKeySchema
			default:
				return status.Errorf(codes.Unimplemented, "the emulator cannot update %q", path)
			}
		}
		t.schema = schema
		result, err = anypb.New(schema)
		return err
	})
	return &longrunningpb.Operation{
		Name:   "operations/" + req.GetTable().GetName(),
		Done:   true,
		Result: &longrunningpb.Operation_Response{Response: result},
	}, err
}

func (t *table) checkUnprotected() error {
	if t.schema.DeletionProtection {
		return status.Errorf(codes.FailedPrecondition, "table %q is protected from deletion", t.name)
	}
	return nil
}

func (db *database) deleteTable(req *adminpb.DeleteTableRequest) (*emptypb.Empty, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	t, ok := db.tables[req.Name]
	if !ok {
		return nil, tableNotFound(req.Name)
	}
	return &emptypb.Empty{}, t.update(func() error {
		if err := t.checkUnprotected(); err != nil {
			return err
		}
		t.deleted = true
		delete(db.tables, req.Name)
		_, err := db.store.DeleteTable(context.Background(), req)
		return err
	})
}

func (db *database) dropRowRange(req *adminpb.DropRowRangeRequest) (*emptypb.Empty, error) {
	if len(req.GetRowKeyPrefix()) == 0 && !req.GetDeleteAllDataFromTable() {
		return nil, invalid("give a row key prefix, or delete_all_data_from_table")
	}
	return &emptypb.Empty{}, db.update(req.Name, func(t *table) error { return t.dropPrefix(req.GetRowKeyPrefix()) })
}

// bttest reads its set of tables without a lock in these two calls.

func (db *database) generateConsistencyToken(req *adminpb.GenerateConsistencyTokenRequest) (*adminpb.GenerateConsistencyTokenResponse, error) {
	db.mu.RLock()
	defer db.mu.RUnlock()
	return db.store.GenerateConsistencyToken(context.Background(), req)
}

func (db *database) checkConsistency(req *adminpb.CheckConsistencyRequest) (*adminpb.CheckConsistencyResponse, error) {
	db.mu.RLock()
	defer db.mu.RUnlock()
	return db.store.CheckConsistency(context.Background(), req)
}

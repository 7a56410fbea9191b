package emulator

import (
	"bytes"
	"context"
	"maps"
	"regexp"
	"slices"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

var validTableID = regexp.MustCompile(`^[_a-zA-Z0-9][-_.a-zA-Z0-9]*$`)

const maxTableIDBytes = 50

func (db *database) createTable(req *adminpb.CreateTableRequest) (*adminpb.Table, error) {
	blank, err := db.newTable(req)
	if err != nil {
		return nil, err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.tables[blank.name] != nil {
		return nil, status.Errorf(codes.AlreadyExists, "table %q already exists", blank.name)
	}
	for _, cluster := range blank.instance.clusterIDs() {
		replica, err := blank.newReplica(cluster)
		if err != nil {
			return nil, err
		}
		blank.replicas = append(blank.replicas, replica)
	}
	db.tables[blank.name] = blank.replicas[0]
	return proto.CloneOf(blank.schema), nil
}

// newTable returns a table that is in no cluster yet.
func (db *database) newTable(req *adminpb.CreateTableRequest) (*table, error) {
	if len(req.TableId) > maxTableIDBytes || !validTableID.MatchString(req.TableId) {
		return nil, invalid("table id %q must match %s and have at most %d characters",
			req.TableId, validTableID, maxTableIDBytes)
	}
	t := &table{shared: &shared{
		name:        req.Parent + "/tables/" + req.TableId,
		instance:    db.instanceOf(req.Parent),
		store:       db.store,
		limits:      &db.limits,
		schema:      &adminpb.Table{},
		policy:      &iampb.Policy{Etag: []byte("0")},
		replication: replication{rows: map[string]*pendingRow{}},
		snapshots:   map[string]*snapshot{},
		ranks:       map[string]int{},
	}}
	proto.Merge(t.schema, req.GetTable())
	t.schema.Name = t.name
	t.schema.ClusterStates = nil // output only, like the next
	t.schema.EffectiveAutomatedBackupPolicy = nil
	if t.schema.Granularity == adminpb.Table_TIMESTAMP_GRANULARITY_UNSPECIFIED {
		t.schema.Granularity = adminpb.Table_MILLIS
	}
	// A map has no order, so the families of one request count as created in the order of their names.
	for _, name := range slices.Sorted(maps.Keys(t.schema.ColumnFamilies)) {
		if err := checkFamily(name, t.schema.ColumnFamilies[name]); err != nil {
			return nil, err
		}
		t.rankLast(name)
	}
	for _, split := range req.InitialSplits {
		if err := checkKey(split.Key); err != nil {
			return nil, err
		}
		t.splits = append(t.splits, split.Key)
	}
	slices.SortFunc(t.splits, bytes.Compare)
	t.splits = slices.CompactFunc(t.splits, bytes.Equal)
	return t, checkSettings(t.schema)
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
		return t.eachCopy(func(stored *table) error {
			_, err := db.store.DeleteTable(context.Background(), &adminpb.DeleteTableRequest{Name: stored.storedAs})
			return err
		})
	})
}

func (db *database) dropRowRange(req *adminpb.DropRowRangeRequest) (*emptypb.Empty, error) {
	if len(req.GetRowKeyPrefix()) == 0 && !req.GetDeleteAllDataFromTable() {
		return nil, invalid("give a row key prefix, or delete_all_data_from_table")
	}
	return &emptypb.Empty{}, db.update(req.Name, func(t *table) error {
		if err := t.catchUp(); err != nil {
			return err
		}
		return t.eachCopy(func(stored *table) error { return stored.dropPrefix(req.GetRowKeyPrefix()) })
	})
}

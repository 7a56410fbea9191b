//nolint:staticcheck // AdminClient's deprecated methods are what most applications call.
package emulator_test

import (
	"context"
	"encoding/base64"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/iam"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
)

func (f *fixture) announcing(flags *btpb.FeatureFlags) context.Context {
	wire, err := proto.Marshal(flags)
	f.ok(err)
	return metadata.AppendToOutgoingContext(f.ctx, "bigtable-features", base64.URLEncoding.EncodeToString(wire))
}

func TestAConnectionCarries100Streams(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		data := btpb.NewBigtableClient(f.connection())
		var arrived sync.WaitGroup
		var writes atomic.Int32
		f.Intercept(func(call emulator.Call) emulator.Fault {
			if call.Method != "ReadRows" {
				writes.Add(1)
				return emulator.Fault{}
			}
			arrived.Done()
			return emulator.Fault{Hang: true}
		})
		var cancelOne context.CancelFunc
		for range 100 {
			ctx, cancel := context.WithCancel(f.ctx)
			defer cancel()
			cancelOne = cancel
			arrived.Add(1)
			f.ok(errOf(data.ReadRows(ctx, &btpb.ReadRowsRequest{TableName: tableName})))
		}
		arrived.Wait()
		brief, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
		defer cancel()
		f.fails(codes.DeadlineExceeded, errOf(data.MutateRow(brief, setRequest("k", "v"))))
		f.equal(writes.Load(), int32(0))
		f.ok(f.once(f.ctx, "k", "v")) // on another connection
		cancelOne()
		f.ok(errOf(data.MutateRow(f.ctx, setRequest("k", "v"))))
	})
}

func TestFamiliesComeInOrderOfCreation(t *testing.T) {
	f := inMemory(t)
	first := bigtable.RowFilter(bigtable.CellsPerRowLimitFilter(1))
	f.put("k", "a q 1 x", "b q 1 y")
	f.equal(f.row("k", first), "b:q@1=y")
	f.ok(f.admin.DeleteColumnFamily(f.ctx, "t", "b"))
	f.ok(f.admin.CreateColumnFamily(f.ctx, "t", "b"))
	f.put("k", "b q 1 y")
	f.equal(f.row("k", first), "a:q@1=x")

	for range 10 { // a map's order differs each time
		f.ok(f.admin.DeleteTable(f.ctx, "t"))
		together := map[string]bigtable.Family{"c": {}, "b": {}, "a": {}}
		f.ok(f.admin.CreateTableFromConf(f.ctx, &bigtable.TableConf{TableID: "t", ColumnFamilies: together}))
		f.put("k", "c q 1 z", "b q 1 y", "a q 1 x")
		f.equal(f.row("k", first), "a:q@1=x")
	}
}

func TestAggregateInputsHaveTheirTypes(t *testing.T) {
	f := inMemory(t)
	create := func(input bigtable.Type) error {
		sum := bigtable.AggregateType{Input: input, Aggregator: bigtable.SumAggregator{}}
		return f.admin.CreateColumnFamilyWithConfig(f.ctx, "t", "n", bigtable.Family{ValueType: sum})
	}
	f.fails(codes.InvalidArgument, create(bigtable.StringType{}))
	f.ok(create(bigtable.Int64Type{}))
	state := make([]byte, 8)
	qualifier := &btpb.Value{Kind: &btpb.Value_RawValue{}}
	timestamp := &btpb.Value{Kind: &btpb.Value_RawTimestampMicros{}}
	send := func(m *btpb.Mutation) error {
		req := &btpb.MutateRowRequest{TableName: tableName, RowKey: []byte("k"), Mutations: []*btpb.Mutation{m}}
		return errOf(f.raw.MutateRow(f.ctx, req))
	}
	for _, test := range []struct {
		input      *btpb.Value
		add, merge codes.Code
	}{
		{&btpb.Value{Kind: &btpb.Value_IntValue{}}, codes.OK, codes.InvalidArgument},
		{&btpb.Value{Kind: &btpb.Value_BytesValue{BytesValue: state}}, codes.InvalidArgument, codes.OK},
		{&btpb.Value{Kind: &btpb.Value_RawValue{RawValue: state}}, codes.InvalidArgument, codes.InvalidArgument},
		{&btpb.Value{}, codes.InvalidArgument, codes.OK},
	} {
		add := &btpb.Mutation_AddToCell{FamilyName: "n", ColumnQualifier: qualifier, Timestamp: timestamp}
		add.Input = test.input
		f.fails(test.add, send(&btpb.Mutation{Mutation: &btpb.Mutation_AddToCell_{AddToCell: add}}))
		merge := &btpb.Mutation_MergeToCell{FamilyName: "n", ColumnQualifier: qualifier, Timestamp: timestamp}
		merge.Input = test.input
		f.fails(test.merge, send(&btpb.Mutation{Mutation: &btpb.Mutation_MergeToCell_{MergeToCell: merge}}))
	}
}

func TestProtectionCoversTheTableAndItsFamilies(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.Instance("p", "i").SetLag(lag)
		began := time.Now()
		f.ok(f.admin.UpdateTableWithDeletionProtection(f.ctx, "t", bigtable.Protected))
		f.equal(time.Since(began) >= lag, true) // the client polled the operation
		f.fails(codes.FailedPrecondition, f.admin.DeleteTable(f.ctx, "t"))
		f.fails(codes.FailedPrecondition, f.admin.DeleteColumnFamily(f.ctx, "t", "a"))
		f.ok(f.admin.DropAllRows(f.ctx, "t"))
		f.ok(f.admin.UpdateTableWithDeletionProtection(f.ctx, "t", bigtable.Unprotected))
		f.ok(f.admin.DeleteColumnFamily(f.ctx, "t", "a"))
	})
}

func TestTableSettingsAreStoredAndShownByView(t *testing.T) {
	const day = 24 * time.Hour
	f := inMemory(t)
	f.ok(f.Instance("p", "i").AddCluster("far"))
	f.Instance("p", "i").SetEncryptionKey("key")
	f.ok(f.admin.UpdateTableWithChangeStream(f.ctx, "t", day))
	f.equal(f.admin.UpdateTableWithChangeStream(f.ctx, "t", 8*day) != nil, true)
	backups := bigtable.TableAutomatedBackupPolicy{RetentionPeriod: 3 * day, Frequency: day}
	f.ok(f.admin.UpdateTableWithAutomatedBackupPolicy(f.ctx, "t", backups))
	tiers := &bigtable.TieredStorageConfig{
		InfrequentAccess: &bigtable.TieredStorageIncludeIfOlderThan{Duration: 30 * day},
	}
	f.ok(f.admin.UpdateTableWithTieredStorageConfig(f.ctx, "t", tiers))
	keySchema := bigtable.StructType{
		Fields:   []bigtable.StructField{{FieldName: "id", FieldType: bigtable.Int64Type{}}},
		Encoding: bigtable.StructOrderedCodeBytesEncoding{},
	}
	f.equal(f.admin.UpdateTableWithRowKeySchema(f.ctx, "t", bigtable.StructType{Fields: keySchema.Fields}) != nil, true)
	f.ok(f.admin.UpdateTableWithRowKeySchema(f.ctx, "t", keySchema))

	admin := adminpb.NewBigtableTableAdminClient(f.Conn(""))
	for view, want := range map[adminpb.Table_View][3]bool{ // settings, replication, encryption
		adminpb.Table_NAME_ONLY:        {},
		adminpb.Table_SCHEMA_VIEW:      {true, false, false},
		adminpb.Table_REPLICATION_VIEW: {false, true, false},
		adminpb.Table_ENCRYPTION_VIEW:  {false, false, true},
		adminpb.Table_FULL:             {true, true, true},
	} {
		table, err := admin.GetTable(f.ctx, &adminpb.GetTableRequest{Name: tableName, View: view})
		f.ok(err)
		settings := table.GetChangeStreamConfig().GetRetentionPeriod().AsDuration() == day &&
			table.GetEffectiveAutomatedBackupPolicy().GetRetentionPeriod().AsDuration() == 3*day &&
			table.GetTieredStorageConfig().GetInfrequentAccess().GetIncludeIfOlderThan().AsDuration() == 30*day &&
			len(table.GetRowKeySchema().GetFields()) == 1
		far := table.ClusterStates["far"]
		encrypted := slices.ContainsFunc(far.GetEncryptionInfo(), func(info *adminpb.EncryptionInfo) bool {
			return info.KmsKeyVersion == "key/cryptoKeyVersions/1"
		})
		f.equal([3]bool{settings, far.GetReplicationState() == adminpb.Table_ClusterState_READY, encrypted}, want)
	}
}

func TestATablesPolicyIsStored(t *testing.T) {
	f := inMemory(t)
	handle := f.admin.TableIAM("t")
	policy, err := handle.Policy(f.ctx)
	f.ok(err)
	policy.Add("user:ada@example.com", iam.Viewer)
	f.ok(handle.SetPolicy(f.ctx, policy))
	f.fails(codes.Aborted, handle.SetPolicy(f.ctx, policy)) // its etag is out of date
	policy, err = handle.Policy(f.ctx)
	f.ok(err)
	f.equal(policy.Members(iam.Viewer), []string{"user:ada@example.com"})
}

func TestRequestStatistics(t *testing.T) {
	f := inMemory(t)
	f.put("1", "a q 1 x", "a q 2 y", "b q 1 y")
	f.put("2", "a q 1 x")
	var got []bigtable.ReadIterationStats
	collect := bigtable.WithFullReadStats(func(s *bigtable.FullReadStats) { got = append(got, s.ReadIterationStats) })
	f.keys(nil, collect, bigtable.RowFilter(bigtable.ValueFilter("y")))
	f.keys(bigtable.RowList{"absent"}, collect)
	f.equal(got, []bigtable.ReadIterationStats{
		{RowsSeenCount: 2, RowsReturnedCount: 1, CellsSeenCount: 4, CellsReturnedCount: 2}, {},
	})
}

func TestHeartbeatsNeedTheirFlag(t *testing.T) {
	f := inMemory(t)
	f.fill(2500, 1)
	nothing := &btpb.RowFilter{Filter: &btpb.RowFilter_BlockAllFilter{BlockAllFilter: true}}
	for asked, want := range map[bool][]string{false: nil, true: {rowKey(1023), rowKey(2047)}} {
		ctx := f.announcing(&btpb.FeatureFlags{LastScannedRowResponses: asked})
		replies, err := drain(f.raw.ReadRows(ctx, &btpb.ReadRowsRequest{TableName: tableName, Filter: nothing}))
		f.ok(err)
		var got []string
		for _, reply := range replies {
			got = append(got, string(reply.LastScannedRowKey))
		}
		f.equal(got, want)
	}
}

func TestAdviceNeedsItsFlag(t *testing.T) {
	f := inMemory(t)
	busy := status.Error(codes.Unavailable, "busy")
	f.Inject(emulator.Fault{Match: emulator.Match{Method: "MutateRow"}, Err: busy, RetryAfter: time.Second})
	f.Inject(emulator.Fault{RateLimit: emulator.RateLimit{Period: time.Second, Factor: 0.5}})
	entry := &btpb.MutateRowsRequest_Entry{RowKey: []byte("k"), Mutations: setRequest("k", "v").Mutations}
	bulk := &btpb.MutateRowsRequest{TableName: tableName, Entries: []*btpb.MutateRowsRequest_Entry{entry}}
	for _, asked := range []bool{false, true} {
		ctx := f.announcing(&btpb.FeatureFlags{RetryInfo: asked, MutateRowsRateLimit2: asked})
		f.equal(len(status.Convert(f.once(ctx, "k", "v")).Details()) == 1, asked)
		replies, err := drain(f.raw.MutateRows(ctx, bulk))
		f.ok(err)
		f.equal(replies[0].RateLimitInfo.GetFactor() == 0.5, asked)
	}
}

func TestLimitsCanBeLowered(t *testing.T) {
	f := inMemory(t)
	f.SetLimits(emulator.Limits{RowBytes: 30, Mutations: 2})
	f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", sets("a p 1 x", "a q 1 x", "a r 1 x")))
	f.put("k", "a p 1 x", "a q 1 x")
	f.fails(codes.FailedPrecondition, f.table.Apply(f.ctx, "k", sets("a r 1 x")))
	f.SetLimits(emulator.Limits{})
	f.put("k", "a p 1 x", "a q 1 x", "a r 1 x")
}

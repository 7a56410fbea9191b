//nolint:staticcheck // AdminClient's deprecated methods are what most applications call.
package emulator_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/btmigrate/btmigrate/emulator"
)

func TestListensOnlyOnLoopback(t *testing.T) {
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		if _, err := emulator.Start(emulator.Options{Listen: addr}); err == nil ||
			!strings.Contains(err.Error(), "loopback") {
			t.Errorf("%s: got %v", addr, err)
		}
	}
	f := start(t, emulator.Options{Listen: "localhost:0"})
	f.equal(strings.HasPrefix(f.Addr(), "127.0.0.1:"), true)
	f.equal(inMemory(t).Addr(), "")
}

func TestEveryRPCSurvivesAnEmptyRequest(t *testing.T) {
	f := inMemory(t)
	for _, service := range []grpc.ServiceDesc{
		btpb.Bigtable_ServiceDesc, adminpb.BigtableTableAdmin_ServiceDesc, adminpb.BigtableInstanceAdmin_ServiceDesc,
	} {
		var names []string
		for _, m := range service.Methods {
			names = append(names, m.MethodName)
		}
		for _, s := range service.Streams {
			names = append(names, s.StreamName)
		}
		for _, name := range names {
			err := f.Conn("").Invoke(f.ctx, "/"+service.ServiceName+"/"+name, &emptypb.Empty{}, &emptypb.Empty{})
			f.equal(err == nil, name == "PingAndWarm" || name == "ListTables" || name == "ListClusters")
		}
	}
	f.fails(codes.Unimplemented,
		errOf(drain(f.raw.ReadChangeStream(f.ctx, &btpb.ReadChangeStreamRequest{TableName: tableName}))))
}

type bytesCodec struct{}

func (bytesCodec) Name() string { return "proto" }
func (bytesCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(v.([]byte))}, nil
}
func (bytesCodec) Unmarshal(data mem.BufferSlice, v any) error {
	*v.(*[]byte) = data.Materialize()
	return nil
}

func TestConnUsesTheCallsCodecAndSharesNoMemory(t *testing.T) {
	f := inMemory(t)
	call := func(method string, msg proto.Message) (reply []byte) {
		req, err := proto.Marshal(msg)
		f.ok(err)
		f.ok(f.Conn("").Invoke(f.ctx, "/google.bigtable.v2.Bigtable/"+method, req, &reply, grpc.ForceCodecV2(bytesCodec{})))
		clear(req)
		return reply
	}
	call("MutateRow", setRequest("k", "value"))
	var reply btpb.ReadRowsResponse
	f.ok(proto.Unmarshal(call("ReadRows", &btpb.ReadRowsRequest{TableName: tableName}), &reply))
	f.equal(string(reply.Chunks[0].Value), "value")

	msgs, err := drain(f.raw.ReadRows(f.ctx, &btpb.ReadRowsRequest{TableName: tableName}))
	f.ok(err)
	clear(msgs[0].Chunks[0].Value)
	f.equal(f.row("k"), "a:q@0=value")
}

func TestConnReportsContextErrorsAsStatuses(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.fill(600, 1000)
		ctx, cancel := context.WithCancel(f.ctx)
		stream, err := f.raw.ReadRows(ctx, &btpb.ReadRowsRequest{TableName: tableName})
		f.ok(err)
		f.ok(errOf(stream.Recv()))
		cancel()
		f.fails(codes.Canceled, errOf(stream.Recv()))
		f.fails(codes.Canceled, f.once(ctx, "k", "v"))
		f.equal(f.row("k"), "")
	})
}

func TestVirtualTimeIsTheServersClock(t *testing.T) {
	inBubble(t, func(f *fixture) {
		time.Sleep(1000 * time.Hour)
		m := bigtable.NewMutation()
		m.Set("a", "q", bigtable.ServerTime, nil)
		f.ok(f.table.Apply(f.ctx, "k", m))
		r, err := f.table.ReadRow(f.ctx, "k")
		f.ok(err)
		f.equal(r["a"][0].Timestamp, bigtable.Now())
	})
}

func TestStats(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		f.fill(10, 1000)
		f.keys(bigtable.InfiniteRange(""), bigtable.RowFilter(bigtable.RowKeyFilter(".*[12]")))
		s := f.Stats("t")
		f.equal(s.Calls, map[string]int{"CreateTable": 1, "ModifyColumnFamilies": 2, "MutateRows": 1, "ReadRows": 1})
		f.equal([]int64{int64(s.RowsScanned), int64(s.RowsRead), s.RequestBytes / 1000, s.ResponseBytes / 1000}, []int64{
			10, 2, 10, 2,
		})
		f.equal(len(f.Stats("other").Calls), 0)
		f.equal(f.Stats(""), s)
	})
}

func TestSchema(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		policy := bigtable.IntersectionPolicy(bigtable.MaxVersionsPolicy(2), bigtable.MaxAgePolicy(time.Hour))
		f.ok(f.admin.SetGCPolicy(f.ctx, "t", "a", policy))
		f.addAggregate("max", bigtable.MaxAggregator{})
		info, err := f.admin.TableInfo(f.ctx, "t")
		f.ok(err)
		slices.SortFunc(info.FamilyInfos, func(a, b bigtable.FamilyInfo) int { return strings.Compare(a.Name, b.Name) })
		f.equal(info.FamilyInfos[0].GCPolicy, policy.String())
		f.equal(info.FamilyInfos[2].ValueType.(bigtable.AggregateType).Aggregator, bigtable.MaxAggregator{})

		f.fails(codes.AlreadyExists, f.admin.CreateTable(f.ctx, "t"))
		f.fails(codes.InvalidArgument, f.admin.CreateTable(f.ctx, "a/b"))
		f.fails(codes.AlreadyExists, f.admin.CreateColumnFamily(f.ctx, "t", "a"))
		f.fails(codes.InvalidArgument, f.admin.CreateColumnFamily(f.ctx, "t", strings.Repeat("x", 65)))
		f.fails(codes.NotFound, f.admin.DeleteColumnFamily(f.ctx, "t", "nope"))
		f.ok(f.admin.WaitForReplication(f.ctx, "t"))

		f.ok(f.admin.UpdateTableWithDeletionProtection(f.ctx, "t", bigtable.Protected))
		f.fails(codes.FailedPrecondition, f.admin.DeleteTable(f.ctx, "t"))
		f.fails(codes.FailedPrecondition, f.admin.DeleteColumnFamily(f.ctx, "t", "a"))
		f.ok(f.admin.UpdateTableWithDeletionProtection(f.ctx, "t", bigtable.Unprotected))
		f.ok(f.admin.DeleteTable(f.ctx, "t"))
		f.fails(codes.NotFound, f.once(f.ctx, "k", "v"))
	})
}

func TestDrops(t *testing.T) {
	f := inMemory(t)
	f.put("k", "a q 1 x")
	f.put("k1", "a q 1 x", "b q 1 y")
	f.put("l", "b q 1 y")
	f.ok(f.admin.DeleteColumnFamily(f.ctx, "t", "a"))
	f.ok(f.admin.CreateColumnFamily(f.ctx, "t", "a"))
	f.equal(f.keys(nil), []string{"k1", "l"})
	f.equal(f.row("k1"), "b:q@1=y")
	f.ok(f.admin.DropRowRange(f.ctx, "t", "k"))
	f.equal(f.keys(nil), []string{"l"})
	f.ok(f.admin.DropAllRows(f.ctx, "t"))
	f.put("l", "a q 1 z")
	f.equal(f.row("l"), "a:q@1=z")
}

func TestGarbageIsCollectedOnlyOnRequest(t *testing.T) {
	inBubble(t, func(f *fixture) {
		versions, age := bigtable.MaxVersionsPolicy(1), bigtable.MaxAgePolicy(time.Hour)
		f.ok(f.admin.SetGCPolicy(f.ctx, "t", "a", bigtable.UnionPolicy(versions, age)))
		f.ok(f.admin.SetGCPolicy(f.ctx, "t", "b", bigtable.IntersectionPolicy(versions, age)))
		f.put("old", "a q 1 x", "b q 1 x", "b q 2 y")
		f.put("new", "a q 999999999991 x", "a q 999999999992 y", "b q 999999999991 x", "b q 999999999992 y")
		f.put("gone", "a q 1 x")
		time.Sleep(time.Minute)
		f.equal(f.row("old"), "a:q@1=x b:q@2=y b:q@1=x")
		f.Collect()
		f.equal(f.row("old"), "b:q@2=y")
		f.equal(f.row("new"), "a:q@999999999992=y b:q@999999999992=y b:q@999999999991=x")
		f.equal(f.keys(nil), []string{"new", "old"})
		f.put("old", "a q 1 z")
		f.equal(f.row("old"), "a:q@1=z b:q@2=y")
	})
}

//nolint:staticcheck // AdminClient's deprecated methods are what most applications call.
package emulator_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

func TestOverlappingRangesInBothDirections(t *testing.T) {
	f := inMemory(t)
	f.fill(300, 1)
	all := f.keys(nil)
	f.equal(len(all), 300)
	rng := rand.New(rand.NewPCG(1, 2))
	kinds := []func(string, string) bigtable.RowRange{
		bigtable.NewClosedOpenRange, bigtable.NewOpenClosedRange, bigtable.NewOpenRange, bigtable.NewClosedRange,
		func(start, _ string) bigtable.RowRange { return bigtable.InfiniteRange(start) },
		func(_, end string) bigtable.RowRange { return bigtable.InfiniteReverseRange(end) },
	}
	for range 60 {
		var ranges bigtable.RowRangeList
		for range 1 + rng.IntN(4) {
			start := 10 * rng.IntN(30)
			ranges = append(ranges, kinds[rng.IntN(len(kinds))](rowKey(start), rowKey(start+10+10*rng.IntN(5))))
		}
		want := slices.DeleteFunc(slices.Clone(all), func(key string) bool {
			return !slices.ContainsFunc(ranges, func(r bigtable.RowRange) bool { return r.Contains(key) })
		})
		limit := 1 + rng.IntN(300)
		f.equal(f.keys(ranges), want)
		slices.Reverse(want)
		f.equal(f.keys(ranges, bigtable.ReverseScan(), bigtable.LimitRows(int64(limit))), want[:min(limit, len(want))])
	}
	f.equal(f.keys(bigtable.RowList{rowKey(2), "absent", rowKey(1), rowKey(2)}), []string{rowKey(1), rowKey(2)})
}

func TestReadLimits(t *testing.T) {
	f := inMemory(t)
	for _, req := range []*btpb.ReadRowsRequest{
		{RowsLimit: -1},
		{Rows: &btpb.RowSet{RowKeys: slices.Repeat([][]byte{make([]byte, 4096)}, 128)}},
		{Rows: &btpb.RowSet{RowRanges: []*btpb.RowRange{{
			StartKey: &btpb.RowRange_StartKeyClosed{StartKeyClosed: []byte("b")}, EndKey: &btpb.RowRange_EndKeyOpen{
				EndKeyOpen: []byte("a"),
			},
		}}}},
	} {
		req.TableName = tableName
		f.fails(codes.InvalidArgument, errOf(drain(f.raw.ReadRows(f.ctx, req))))
	}
	f.fails(codes.Unimplemented,
		errOf(drain(f.raw.ReadRows(f.ctx, &btpb.ReadRowsRequest{TableName: tableName, Reversed: true}))))
}

func TestRowsArriveInPieces(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		f.put("k", "b q 1 z", "a q 1 x", "a q 2 y", "a r 1 "+strings.Repeat("v", 100_000))
		msgs, err := drain(f.raw.ReadRows(f.ctx, &btpb.ReadRowsRequest{TableName: tableName}))
		f.ok(err)
		var got [][]any
		for _, c := range msgs[0].Chunks {
			got = append(got, []any{string(c.RowKey), c.FamilyName.GetValue(), string(
				c.Qualifier.GetValue()), len(c.Value), int(c.ValueSize), c.GetCommitRow()})
		}
		f.equal(got, [][]any{
			{"k", "b", "q", 1, 0, false},
			{"", "a", "q", 1, 0, false},
			{"", "", "", 1, 0, false},
			{"", "", "r", 65536, 100_000, false},
			{"", "", "", 34464, 0, true},
		})

		big := bigtable.NewMutation()
		big.Set("a", "q", 0, []byte(strings.Repeat("abcde", 1<<20))) // past gRPC's default limit
		f.ok(f.table.Apply(f.ctx, "big", big))
		f.equal(f.row("big") == "a:q@0="+strings.Repeat("abcde", 1<<20), true)
	})
}

func TestScansStream(t *testing.T) {
	f := inMemory(t)
	f.fill(1000, 1000)
	f.keys(nil, bigtable.LimitRows(1))
	f.equal(f.Stats("t").RowsScanned, 1)

	stream, err := f.raw.ReadRows(f.ctx, &btpb.ReadRowsRequest{TableName: tableName})
	f.ok(err)
	first, err := stream.Recv()
	f.ok(err)
	f.equal(f.Stats("t").RowsScanned, 1+len(first.Chunks))
	f.put("z", "a q 1 ahead") // would block if the idle scan held a lock
	rest, err := drain(stream, nil)
	f.ok(err)
	f.equal(len(rest), 3)
	var last *btpb.ReadRowsResponse_CellChunk
	for _, msg := range rest {
		last = msg.Chunks[len(msg.Chunks)-1]
		f.equal(last.GetCommitRow() && proto.Size(msg) < 300<<10, true)
	}
	f.equal(string(last.RowKey), "z")
}

func TestSampleRowKeys(t *testing.T) {
	f := inMemory(t)
	f.ok(f.admin.DeleteTable(f.ctx, "t"))
	f.ok(f.admin.CreateTableFromConf(f.ctx, &bigtable.TableConf{
		TableID: "t", SplitKeys: []string{"z", rowKey(100)}, ColumnFamilies: map[string]bigtable.Family{"a": {}},
	}))
	const rowBytes = 7 + 1 + 1 + 8 + 3
	sample := func(r *btpb.RowRange) (got []any) {
		msgs, err := drain(f.raw.SampleRowKeys(f.ctx, &btpb.SampleRowKeysRequest{TableName: tableName, RowRange: r}))
		f.ok(err)
		for _, m := range msgs {
			got = append(got, string(m.RowKey), int(m.OffsetBytes/rowBytes))
		}
		return got
	}
	for range 2 { // overwriting changes nothing
		f.fill(2500, 3)
		f.equal(sample(nil), []any{rowKey(100), 100, rowKey(1100), 1100, rowKey(2100), 2100, "z", 2500, "", 2500})
	}
	f.equal(sample(&btpb.RowRange{
		StartKey: &btpb.RowRange_StartKeyClosed{StartKeyClosed: []byte(rowKey(1000))}, EndKey: &btpb.RowRange_EndKeyOpen{
			EndKeyOpen: []byte(rowKey(2000)),
		},
	}), []any{rowKey(1100), 100, rowKey(2000), 1000})

	f.ok(f.admin.DropAllRows(f.ctx, "t"))
	f.fill(3, 600<<10)
	keys, err := f.table.SampleRowKeys(f.ctx)
	f.ok(err)
	f.equal(keys[:5], []string{rowKey(2), rowKey(100), rowKey(1100), rowKey(2100), "z"})
}

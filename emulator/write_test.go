//nolint:staticcheck // AdminClient's deprecated methods are what most applications call.
package emulator_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/btmigrate/btmigrate/emulator"
)

func TestFailedWritesChangeNothing(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		f.put("k", "a q 1 x")
		f.fails(codes.NotFound, f.table.Apply(f.ctx, "k", sets("a q 1 y", "nope q 1 y")))
		m := sets("a q 1 y")
		m.DeleteCellsInFamily("nope")
		f.fails(codes.NotFound, f.table.Apply(f.ctx, "k", m))
		f.fails(codes.NotFound, f.table.Apply(f.ctx, "k", bigtable.NewCondMutation(nil, sets("a q 1 y"), m)))
		rmw := bigtable.NewReadModifyWrite()
		rmw.AppendValue("b", "q", []byte("y"))
		rmw.Increment("a", "q", 1)
		f.fails(codes.FailedPrecondition, errOf(f.table.ApplyReadModifyWrite(f.ctx, "k", rmw)))
		f.equal(f.row("k"), "a:q@1=x")
	})
}

func TestBulkStatusIsPerEntry(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		good := sets("a q 1 x")
		errs, err := f.table.ApplyBulk(f.ctx, []string{"1", "2", "", "4"},
			[]*bigtable.Mutation{good, sets("a q 1 x", "nope q 1 x"), good, sets()})
		f.ok(err)
		for i, code := range []codes.Code{codes.OK, codes.NotFound, codes.InvalidArgument, codes.InvalidArgument} {
			f.fails(code, errs[i])
		}
		f.equal(f.keys(nil), []string{"1"})
	})
}

func TestWriteLimits(t *testing.T) {
	f := inMemory(t)
	long := func(n int) string { return strings.Repeat("x", n) }
	f.put(long(4096), "a "+long(16<<10)+" 1 x")
	f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, long(4097), sets("a q 1 x")))
	f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", sets("a "+long(16<<10+1)+" 1 x")))
	f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", sets("a q -2 x")))
	f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", sets()))
	f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", bigtable.NewCondMutation(nil, nil, nil)))
	f.fails(codes.InvalidArgument, errOf(f.table.ApplyReadModifyWrite(f.ctx, "k", bigtable.NewReadModifyWrite())))

	req := setRequest("k", "v")
	req.Mutations[0].GetSetCell().TimestampMicros = 1001
	f.fails(codes.InvalidArgument, errOf(f.raw.MutateRow(f.ctx, req)))
	req.Mutations[0].TimestampOrigin = btpb.Mutation_CLIENT_AUTO_GENERATED
	f.ok(errOf(f.raw.MutateRow(f.ctx, req)))
	f.equal(f.row("k"), "a:q@1=v")

	req.Mutations = slices.Repeat(req.Mutations, 100_001)
	f.fails(codes.InvalidArgument, errOf(f.raw.MutateRow(f.ctx, req)))
	half := &btpb.MutateRowsRequest_Entry{RowKey: req.RowKey, Mutations: req.Mutations[:50_001]}
	f.fails(codes.InvalidArgument, errOf(drain(f.raw.MutateRows(f.ctx, &btpb.MutateRowsRequest{
		TableName: tableName, Entries: []*btpb.MutateRowsRequest_Entry{half, half},
	}))))
}

func TestCellRowAndMessageLimits(t *testing.T) {
	if testing.Short() {
		t.Skip("needs over a gigabyte of memory")
	}
	f := inMemory(t)
	value := make([]byte, 100<<20+1)
	write := func(size int, qualifiers ...string) error {
		m := bigtable.NewMutation()
		for _, q := range qualifiers {
			m.Set("a", q, 0, value[:size])
		}
		return f.table.Apply(f.ctx, "k", m)
	}
	f.fails(codes.InvalidArgument, write(len(value), "1"))
	f.fails(codes.ResourceExhausted, write(86<<20, "1", "2", "3"))
	f.ok(write(100<<20, "1", "2"))
	f.fails(codes.FailedPrecondition, write(57<<20, "3"))
	f.ok(write(57<<20, "2"))
	f.equal(f.row("k", bigtable.RowFilter(bigtable.StripValueFilter())), "a:1@0= a:2@0=")
}

func TestDeletes(t *testing.T) {
	f := inMemory(t)
	f.put("k", "a q 1 x", "a q 2 y", "a q 3 z")
	f.put("k2", "a q 1 x")
	m := sets("b q 1 x")
	m.DeleteTimestampRange("a", "q", 2000, 3000)
	f.ok(f.table.Apply(f.ctx, "k", m))
	f.equal(f.row("k"), "a:q@3=z a:q@1=x b:q@1=x")
	m.DeleteRow()
	f.ok(f.table.Apply(f.ctx, "k", m))
	before := f.Stats("t").RowsScanned
	f.equal(f.keys(nil), []string{"k2"})
	f.equal(f.Stats("t").RowsScanned-before, 1)
}

func TestRowsAreReadAndWrittenAtomically(t *testing.T) {
	f := inMemory(t)
	f.put("k", "a m 1 x", "a z 1 x")
	var wg sync.WaitGroup
	wg.Go(func() {
		remove := bigtable.NewMutation()
		remove.DeleteCellsInColumn("a", "c")
		remove.DeleteCellsInFamily("b")
		for range 500 {
			f.fails(codes.OK, f.table.Apply(f.ctx, "k", sets("a c 1 x", "b c 1 x")))
			f.fails(codes.OK, f.table.Apply(f.ctx, "k", remove))
		}
	})
	increment := bigtable.NewReadModifyWrite()
	increment.Increment("a", "n", 1)
	for range 4 {
		wg.Go(func() {
			for range 100 {
				f.fails(codes.OK, errOf(f.table.ApplyReadModifyWrite(f.ctx, "counter", increment)))
			}
		})
	}
	for range 1000 {
		if got := f.row("k"); got != "a:m@1=x a:z@1=x" {
			f.equal(got, "a:c@1=x a:m@1=x a:z@1=x b:c@1=x")
		}
	}
	wg.Wait()
	f.equal(f.integer("counter", "a"), int64(400))
}

func TestConditionalAndReadModifyWrite(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		for _, want := range []bool{false, true} {
			var matched bool
			m := bigtable.NewCondMutation(bigtable.ValueFilter("no"), sets("a q 9999999999999 yes"), sets("a q 1 no"))
			f.ok(f.table.Apply(f.ctx, "k", m, bigtable.GetCondMutationResult(&matched)))
			f.equal(matched, want)
		}
		rmw := bigtable.NewReadModifyWrite()
		rmw.AppendValue("a", "q", []byte("!"))
		rmw.AppendValue("a", "q", []byte("?"))
		r, err := f.table.ApplyReadModifyWrite(f.ctx, "k", rmw)
		f.ok(err)
		f.equal(r, bigtable.Row{"a": {{Row: "k", Column: "a:q", Timestamp: 9999999999999000, Value: []byte("yes!?")}}})
		f.equal(f.row("k"), "a:q@9999999999999=yes!? a:q@1=no")
	})
}

func (f *fixture) addAggregate(name string, a bigtable.Aggregator) {
	f.ok(f.admin.CreateColumnFamilyWithConfig(f.ctx, "t", name, bigtable.Family{
		ValueType: bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: a},
	}))
}

// integer returns the first cell of a family.
func (f *fixture) integer(key, family string) int64 {
	r, err := f.table.ReadRow(f.ctx, key)
	f.ok(err)
	return int64(binary.BigEndian.Uint64(r[family][0].Value))
}

func TestAggregates(t *testing.T) {
	f := inMemory(t)
	for want, aggregator := range map[int64]bigtable.Aggregator{
		12: bigtable.SumAggregator{}, -2: bigtable.MinAggregator{}, 9: bigtable.MaxAggregator{},
	} {
		family := fmt.Sprint("f", want)
		f.addAggregate(family, aggregator)
		add, merge := bigtable.NewMutation(), bigtable.NewMutation()
		add.AddIntToCell(family, "q", 0, 9)
		add.AddIntToCell(family, "q", 0, -2)
		merge.MergeBytesToCell(family, "q", 0, binary.BigEndian.AppendUint64(nil, 5))
		f.ok(f.table.Apply(f.ctx, "k", add))
		f.ok(f.table.Apply(f.ctx, "k", merge))
		f.equal(f.integer("k", family), want)

		merge.DeleteCellsInColumn(family, "q")
		merge.AddIntToCell(family, "q", 0, 7)
		f.ok(f.table.Apply(f.ctx, "k", merge))
		f.equal(f.integer("k", family), int64(7))
		f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", sets(family+" q 1 x")))
	}
	m := bigtable.NewMutation()
	m.AddIntToCell("a", "q", 0, 1)
	f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", m))
}

func TestIdempotencyTokens(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.addAggregate("sum", bigtable.SumAggregator{})
		req := &btpb.MutateRowRequest{
			TableName: tableName, RowKey: []byte("k"),
			Idempotency: &btpb.Idempotency{Token: []byte("12345678"), StartTime: timestamppb.Now()},
			Mutations: []*btpb.Mutation{{Mutation: &btpb.Mutation_AddToCell_{AddToCell: &btpb.Mutation_AddToCell{
				FamilyName:      "sum",
				ColumnQualifier: &btpb.Value{Kind: &btpb.Value_RawValue{}},
				Timestamp:       &btpb.Value{Kind: &btpb.Value_RawTimestampMicros{}},
				Input:           &btpb.Value{Kind: &btpb.Value_IntValue{IntValue: 5}},
			}}}},
		}
		send := func() error { return errOf(f.raw.MutateRow(f.ctx, req)) }
		f.Inject(emulator.Fault{LoseReply: true, Times: 1})
		f.fails(codes.Unavailable, send())
		f.ok(send())
		f.equal(f.integer("k", "sum"), int64(5))
		time.Sleep(16 * time.Minute)
		f.fails(codes.FailedPrecondition, send())
		req.Idempotency.StartTime = nil
		f.ok(send())
		f.equal(f.integer("k", "sum"), int64(10))
		req.Idempotency.Token = []byte("short")
		f.fails(codes.InvalidArgument, send())
	})
}

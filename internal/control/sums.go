package control

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// sumFamily holds what Bigtable adds up for the members. A cell's timestamp is a version, not a time, and
// only a column's latest version counts.
const sumFamily = "s"

// SumFamily returns the family that the control table has from the third protocol on. It must not have it
// earlier, as earlier releases take a table with a family that they do not know for somebody else's.
func SumFamily() row.Family {
	integer := &adminpb.Type{Kind: &adminpb.Type_Int64Type{Int64Type: &adminpb.Type_Int64{
		Encoding: &adminpb.Type_Int64_Encoding{Encoding: &adminpb.Type_Int64_Encoding_BigEndianBytes_{
			BigEndianBytes: &adminpb.Type_Int64_Encoding_BigEndianBytes{},
		}},
	}}}
	sum := &adminpb.Type{Kind: &adminpb.Type_AggregateType{AggregateType: &adminpb.Type_Aggregate{
		InputType: integer, Aggregator: &adminpb.Type_Aggregate_Sum_{Sum: &adminpb.Type_Aggregate_Sum{}},
	}}}
	valueType, _ := proto.MarshalOptions{Deterministic: true}.Marshal(sum) // a constant cannot fail
	return row.Family{Name: sumFamily, GC: row.GCRule{MaxVersions: 1}, Aggregate: true, ValueType: valueType}
}

// repeatableFor is how long a write to sums can be sent again. Bigtable remembers its token for 15 minutes,
// and the rest allows for clocks.
const repeatableFor = 10 * time.Minute

// SumWrite is one atomic write to a row of sums. However often it is sent, it counts once.
type SumWrite struct {
	write bt.Write
	began time.Time
	cells int
}

// NewSumWrite returns an empty write to a row.
func NewSumWrite(key string) *SumWrite {
	now := time.Now()
	once := &pb.Idempotency{Token: []byte(rand.Text()), StartTime: timestamppb.New(now)}
	return &SumWrite{write: bt.Write{Key: key, Idempotency: once}, began: now}
}

// Add adds n to a version of a column.
func (w *SumWrite) Add(column string, version, n int64) {
	if n == 0 {
		return
	}
	w.cells++
	w.write.Mutations = append(w.write.Mutations, &pb.Mutation{Mutation: &pb.Mutation_AddToCell_{
		AddToCell: &pb.Mutation_AddToCell{
			FamilyName:      sumFamily,
			ColumnQualifier: &pb.Value{Kind: &pb.Value_RawValue{RawValue: []byte(column)}},
			Timestamp:       &pb.Value{Kind: &pb.Value_RawTimestampMicros{RawTimestampMicros: version * 1000}},
			Input:           &pb.Value{Kind: &pb.Value_IntValue{IntValue: n}},
		},
	}})
}

// Note stores a value beside the sums, for good. The highest version stands, whichever lands last. A version
// of zero stores nothing.
func (w *SumWrite) Note(column string, version int64, value []byte) {
	if version <= 0 {
		return
	}
	w.cells++
	w.write.Mutations = append(w.write.Mutations,
		bt.DeleteColumn(recordFamily, []byte(column), 0, version*1000),
		bt.Set(recordFamily, []byte(column), version*1000, value))
}

// Cells returns how many cells the write changes.
func (w *SumWrite) Cells() int { return w.cells }

// Repeatable reports whether Bigtable would still know the write if it had it already.
func (w *SumWrite) Repeatable() bool { return !past(time.Now(), w.began.Add(repeatableFor)) }

// WriteSums makes one attempt at each write, in one request, and returns the error of each. None may be empty.
func (c *Control) WriteSums(ctx context.Context, writes ...*SumWrite) []error {
	plain := make([]bt.Write, len(writes))
	for i, w := range writes {
		plain[i] = w.write
	}
	errs := make([]error, len(writes))
	for i, res := range c.table.ApplyAll(ctx, plain) {
		errs[i] = res.Err
	}
	return errs
}

// Sum is the latest version of a column in a row of sums: a number N, or a note with a Value.
type Sum struct {
	Key, Column string
	Version, N  int64
	Value       []byte
}

// SumQuery selects sums and notes.
type SumQuery struct {
	Keys row.Range
	// Columns, if there are any, narrows the read. They must not overlap. Others may still be visited.
	Columns []row.Range
	// Since leaves out earlier versions. Before, unless it is zero, leaves out that version and later ones.
	Since, Before int64
}

// Sums visits what q selects. The visitor may keep it.
func (c *Control) Sums(ctx context.Context, q SumQuery, visit func(Sum) error) error {
	var versions *pb.RowFilter
	if q.Since > 0 || q.Before > 0 {
		versions = bt.Times(q.Since*1000, q.Before*1000)
	}
	filter := bt.Chain(sumColumns(q.Columns), versions, bt.Latest)
	return c.table.Each(ctx, c.read(q.Keys, filter), func(r row.Row) error {
		for _, cell := range r.Cells {
			sum := Sum{Key: r.Key, Column: string(cell.Qualifier), Version: cell.Timestamp / 1000}
			switch {
			case cell.Family != sumFamily:
				sum.Value = cell.Value
			case len(cell.Value) == 8:
				sum.N = int64(binary.BigEndian.Uint64(cell.Value))
			default:
				return fmt.Errorf("%s: column %q holds no sum", r.Key, sum.Column)
			}
			if err := visit(sum); err != nil {
				return err
			}
		}
		return nil
	})
}

// sumColumns returns a filter for the sums and notes in ranges, or nil if it would be too large.
func sumColumns(ranges []row.Range) *pb.RowFilter {
	var filters []*pb.RowFilter
	size := 0
	for _, r := range ranges {
		size += 2 * (len(r.Start) + len(r.End) + 16)
		filters = append(filters, bt.Columns(sumFamily, r), bt.Columns(recordFamily, r))
	}
	if len(filters) == 0 || size > bt.MaxFilterSize*3/4 {
		return nil
	}
	return bt.Interleave(filters...)
}

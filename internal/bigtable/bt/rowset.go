package bt

import (
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/row"
)

// maxRowSet keeps a request, with its filter, under the service's 512 KiB.
const maxRowSet = 400 << 10

// rowSet encodes as many of ranges as fit one request, from the end that a scan starts at.
func rowSet(ranges []row.Range, reversed bool) (set *pb.RowSet, n int) {
	set = &pb.RowSet{}
	for size := 0; n < len(ranges) && size < maxRowSet; n++ {
		r := ranges[n]
		if reversed {
			r = ranges[len(ranges)-1-n]
		}
		size += len(r.Start) + len(r.End) + 16
		if r.IsPoint() && r.Start != "" {
			set.RowKeys = append(set.RowKeys, []byte(r.Start))
		} else {
			set.RowRanges = append(set.RowRanges, rowRange(r))
		}
	}
	return set, n
}

// rowRange writes a bound that ends in a zero byte as the key before it, which is within the limit
// on keys whenever that key is.
func rowRange(r row.Range) *pb.RowRange {
	out := &pb.RowRange{}
	if key, ok := strings.CutSuffix(r.Start, "\x00"); ok && key != "" {
		out.StartKey = &pb.RowRange_StartKeyOpen{StartKeyOpen: []byte(key)}
	} else if r.Start != "" {
		out.StartKey = &pb.RowRange_StartKeyClosed{StartKeyClosed: []byte(r.Start)}
	}
	if key, ok := strings.CutSuffix(r.End, "\x00"); ok && key != "" {
		out.EndKey = &pb.RowRange_EndKeyClosed{EndKeyClosed: []byte(key)}
	} else if r.End != "" {
		out.EndKey = &pb.RowRange_EndKeyOpen{EndKeyOpen: []byte(r.End)}
	}
	return out
}

// Ranges returns the keys that a request's row set asks for, as [row.Merge] leaves them. An empty
// set asks for the whole table.
func Ranges(set *pb.RowSet) []row.Range {
	n := len(set.GetRowKeys()) + len(set.GetRowRanges())
	if n == 0 {
		return []row.Range{{}}
	}
	ranges := make([]row.Range, 0, n)
	for _, key := range set.RowKeys {
		ranges = append(ranges, row.Point(string(key)))
	}
	for _, r := range set.RowRanges {
		ranges = append(ranges, Range(r))
	}
	return row.Merge(ranges)
}

// Range converts one range of a request. An empty bound is no bound.
func Range(r *pb.RowRange) row.Range {
	out := row.Range{Start: string(r.GetStartKeyClosed()), End: string(r.GetEndKeyOpen())}
	if key := r.GetStartKeyOpen(); len(key) > 0 {
		out.Start = string(key) + "\x00"
	}
	if key := r.GetEndKeyClosed(); len(key) > 0 {
		out.End = string(key) + "\x00"
	}
	return out
}

// Points returns the ranges that hold exactly keys, as [row.Merge] leaves them.
func Points(keys []string) []row.Range {
	ranges := make([]row.Range, len(keys))
	for i, key := range keys {
		ranges[i] = row.Point(key)
	}
	return row.Merge(ranges)
}

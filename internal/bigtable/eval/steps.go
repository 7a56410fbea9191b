package eval

import (
	"bytes"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/row"
)

func passAll(_ *run, in []row.Cell) []row.Cell { return in }

func blockAll(*run, []row.Cell) []row.Cell { return nil }

func sink(r *run, in []row.Cell) []row.Cell {
	r.sunk = r.pool(r.sunk, in)
	return nil
}

func rowsWhere(keep func(key string) bool) step {
	return func(r *run, in []row.Cell) []row.Cell {
		if keep(r.key) {
			return in
		}
		return nil
	}
}

func cellsWhere(keep func(*row.Cell) bool) step {
	return func(_ *run, in []row.Cell) []row.Cell {
		return pick(in, func(i int) bool { return keep(&in[i]) })
	}
}

// pick returns the cells that keep accepts, asking once for each and in order. It copies only when
// they are not adjacent.
func pick(in []row.Cell, keep func(i int) bool) []row.Cell {
	start := 0
	for start < len(in) && !keep(start) {
		start++
	}
	end := min(start+1, len(in))
	for end < len(in) && keep(end) {
		end++
	}
	out := in[start:end:end] // with no spare capacity, so that append leaves in alone
	for i := end + 1; i < len(in); i++ {
		if keep(i) {
			out = append(out, in[i])
		}
	}
	return out
}

func transform(change func(*row.Cell)) step {
	return func(_ *run, in []row.Cell) []row.Cell {
		out := slices.Clone(in)
		for i := range out {
			change(&out[i])
		}
		return out
	}
}

func rowOffset(n int) step {
	return func(r *run, in []row.Cell) []row.Cell {
		return r.counted(in, func(cells []row.Cell) []row.Cell { return cells[min(n, len(cells)):] })
	}
}

func rowLimit(n int) step {
	return func(r *run, in []row.Cell) []row.Cell {
		return r.counted(in, func(cells []row.Cell) []row.Cell { return cells[:min(n, len(cells))] })
	}
}

func columnLimit(n int) step {
	return func(_ *run, in []row.Cell) []row.Cell {
		newest := 0
		return pick(in, func(i int) bool {
			if !row.SameColumn(in[newest], in[i]) {
				newest = i
			}
			return i-newest < n
		})
	}
}

func timestampRange(r *pb.TimestampRange) step {
	start, end := r.GetStartTimestampMicros(), r.GetEndTimestampMicros()
	return cellsWhere(func(c *row.Cell) bool { return c.Timestamp >= start && (end == 0 || c.Timestamp < end) })
}

// interval is the byte strings from start up to but not including end, if bounded.
type interval struct {
	start, end []byte
	bounded    bool
}

func (v *interval) contains(b []byte) bool {
	return bytes.Compare(b, v.start) >= 0 && (!v.bounded || bytes.Compare(b, v.end) < 0)
}

// successor returns the first byte string after b.
func successor(b []byte) []byte { return append(slices.Clip(b), 0) }

func columnRange(r *pb.ColumnRange) step {
	family := r.GetFamilyName()
	v := interval{start: r.GetStartQualifierClosed()}
	if open, ok := r.GetStartQualifier().(*pb.ColumnRange_StartQualifierOpen); ok {
		v.start = successor(open.StartQualifierOpen)
	}
	switch end := r.GetEndQualifier().(type) {
	case *pb.ColumnRange_EndQualifierOpen:
		v.end = end.EndQualifierOpen
		v.bounded = true
	case *pb.ColumnRange_EndQualifierClosed:
		v.end = successor(end.EndQualifierClosed)
		v.bounded = true
	}
	return cellsWhere(func(c *row.Cell) bool { return c.Family == family && v.contains(c.Qualifier) })
}

func valueRange(r *pb.ValueRange) step {
	v := interval{start: r.GetStartValueClosed()}
	if open, ok := r.GetStartValue().(*pb.ValueRange_StartValueOpen); ok {
		v.start = successor(open.StartValueOpen)
	}
	switch end := r.GetEndValue().(type) {
	case *pb.ValueRange_EndValueOpen:
		v.end = end.EndValueOpen
		v.bounded = true
	case *pb.ValueRange_EndValueClosed:
		v.end = successor(end.EndValueClosed)
		v.bounded = true
	}
	return cellsWhere(func(c *row.Cell) bool { return v.contains(c.Value) })
}

func valueBitmask(mask []byte) step {
	return cellsWhere(func(c *row.Cell) bool {
		if len(c.Value) != len(mask) {
			return false
		}
		for i, m := range mask {
			if c.Value[i]&m != m {
				return false
			}
		}
		return true
	})
}

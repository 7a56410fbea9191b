package conformance

import (
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// The service's limits on a filter.
const (
	maxFilterDepth = 20
	maxFilterBytes = 20480
)

var (
	passAll    = &pb.RowFilter{Filter: &pb.RowFilter_PassAllFilter{PassAllFilter: true}}
	stripValue = &pb.RowFilter{Filter: &pb.RowFilter_StripValueTransformer{StripValueTransformer: true}}
)

func chain(filters ...*pb.RowFilter) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_Chain_{Chain: &pb.RowFilter_Chain{Filters: filters}}}
}

func interleave(filters ...*pb.RowFilter) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_Interleave_{Interleave: &pb.RowFilter_Interleave{Filters: filters}}}
}

func families(regex string) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: regex}}
}

func keysLike(regex string) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_RowKeyRegexFilter{RowKeyRegexFilter: []byte(regex)}}
}

func latest(n int32) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_CellsPerColumnLimitFilter{CellsPerColumnLimitFilter: n}}
}

func between(times *pb.TimestampRange) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_TimestampRangeFilter{TimestampRangeFilter: times}}
}

func label(text string) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_ApplyLabelTransformer{ApplyLabelTransformer: text}}
}

// uncollected passes what the GC rules of a gc scenario keep, as a careful application's filter does.
var uncollected = interleave(
	chain(families("d"), latest(2)),
	chain(families("e"), between(&pb.TimestampRange{StartTimestampMicros: timestamps[3]})),
	families("[^de].*"),
)

// anyFilter returns a valid filter, or none.
func (g *generator) anyFilter() *pb.RowFilter {
	var f *pb.RowFilter
	switch n := g.IntN(30); {
	case n < 9:
	case n == 9 && !g.gc: // wrapped below, these two would be past the limits
		f = g.nested(maxFilterDepth - g.IntN(4))
	case n == 10 && !g.gc:
		f = g.padded(maxFilterBytes - pick(g, 0, 1, 50, 300, 600))
	case n == 11:
		f = interleave(chain(g.filter(1), label("x")), chain(g.filter(1), label("y")))
	case n == 12:
		f = chain(g.filter(1), interleave(g.leaf(), &pb.RowFilter{Filter: &pb.RowFilter_Sink{Sink: true}}), g.leaf())
	case n == 13 && g.live:
		f = chain(g.filter(2), stripValue)
	default:
		f = g.filter(g.IntN(4))
	}
	switch {
	case !g.gc:
		return f
	case f == nil:
		return uncollected
	}
	return chain(uncollected, f)
}

func (g *generator) badFilter() *pb.RowFilter {
	switch g.IntN(4) {
	case 0:
		return g.nested(maxFilterDepth + 1)
	case 1:
		return g.padded(maxFilterBytes + 1)
	}
	bad := pick(g,
		keysLike("("), families("d:"), latest(-1), label("Not a label"),
		chain(passAll), interleave(), chain(label("x"), label("y")),
	)
	return pick(g, bad, chain(g.leaf(), bad))
}

// nested returns a filter of exactly that depth.
func (g *generator) nested(depth int) *pb.RowFilter {
	f := g.leaf()
	for range depth {
		f = chain(passAll, f)
	}
	return f
}

// padded returns a filter of exactly that size.
func (g *generator) padded(size int) *pb.RowFilter {
	leaf := g.leaf()
	build := func(padding int) *pb.RowFilter {
		start := &pb.ColumnRange_StartQualifierOpen{StartQualifierOpen: []byte(strings.Repeat("b", padding))}
		columns := &pb.ColumnRange{FamilyName: "e", StartQualifier: start}
		return interleave(leaf, &pb.RowFilter{Filter: &pb.RowFilter_ColumnRangeFilter{ColumnRangeFilter: columns}})
	}
	return build(2*size - proto.Size(build(size)))
}

func (g *generator) filter(depth int) *pb.RowFilter {
	if depth == 0 || g.oneIn(4) {
		return g.leaf()
	}
	parts := []*pb.RowFilter{g.filter(depth - 1), g.filter(depth - 1), g.filter(depth - 1)}
	switch g.IntN(5) {
	case 0, 1:
		return chain(parts[:2]...)
	case 2, 3:
		return interleave(parts[g.IntN(2):]...)
	}
	if g.oneIn(3) {
		parts[g.IntN(3)] = nil
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_Condition_{Condition: &pb.RowFilter_Condition{
		PredicateFilter: parts[0], TrueFilter: parts[1], FalseFilter: parts[2],
	}}}
}

// leaf returns any plain filter but the row sample, whose answer is left to chance.
func (g *generator) leaf() *pb.RowFilter {
	f := &pb.RowFilter{}
	switch g.IntN(15) {
	case 0:
		return keysLike(pick(g, `a#\C*`, `\C*#u!?#\C*`, `\C*1`, `[0-3]\C*`, "\xff\\C*", `a#u#1`))
	case 1, 2:
		return families(pick(g, "d", "[de]", hiddenFamily, "_.*", ".*", "p", "sum|Z", "old|e"))
	case 3:
		regex := pick(g, "a", "[bt]", `i\C*|s`, `\C*`, "\xff\\x00", "a?")
		f.Filter = &pb.RowFilter_ColumnQualifierRegexFilter{ColumnQualifierRegexFilter: []byte(regex)}
	case 4:
		regex := pick(g, "x.*", ".*", `\C*`, `\C*"ann"\C*`, `\x01\C*`)
		f.Filter = &pb.RowFilter_ValueRegexFilter{ValueRegexFilter: []byte(regex)}
	case 5:
		f.Filter = &pb.RowFilter_ColumnRangeFilter{ColumnRangeFilter: g.columnRange()}
	case 6:
		f.Filter = &pb.RowFilter_ValueRangeFilter{ValueRangeFilter: g.valueRange()}
	case 7:
		return between(g.timeRange())
	case 8:
		return latest(1 + g.Int32N(2))
	case 9:
		f.Filter = &pb.RowFilter_CellsPerRowLimitFilter{CellsPerRowLimitFilter: 1 + g.Int32N(3)}
	case 10:
		f.Filter = &pb.RowFilter_CellsPerRowOffsetFilter{CellsPerRowOffsetFilter: g.Int32N(4)}
	case 11:
		if g.live { // an interleave's copies of a cell come in any order, so a limit could keep either
			return passAll
		}
		return stripValue
	case 12:
		mask := &pb.ValueBitmask{Mask: []byte(pick(g, "\x08", values[4]))}
		f.Filter = &pb.RowFilter_ValueBitmaskFilter{ValueBitmaskFilter: mask}
	case 13:
		return pick(g, passAll, f)
	default:
		f.Filter = &pb.RowFilter_BlockAllFilter{BlockAllFilter: true}
	}
	return f
}

func (g *generator) columnRange() *pb.ColumnRange {
	r := &pb.ColumnRange{FamilyName: pick(g, g.family(), g.family(), hiddenFamily)}
	switch start := []byte(pick(g, "", "a", "b")); g.IntN(3) {
	case 0:
		r.StartQualifier = &pb.ColumnRange_StartQualifierOpen{StartQualifierOpen: start}
	case 1:
		r.StartQualifier = &pb.ColumnRange_StartQualifierClosed{StartQualifierClosed: start}
	}
	switch end := []byte(pick(g, "b", "t", "\xff\x00")); g.IntN(3) {
	case 0:
		r.EndQualifier = &pb.ColumnRange_EndQualifierOpen{EndQualifierOpen: end}
	case 1:
		r.EndQualifier = &pb.ColumnRange_EndQualifierClosed{EndQualifierClosed: end}
	}
	return r
}

func (g *generator) valueRange() *pb.ValueRange {
	r := &pb.ValueRange{}
	switch start := []byte(pick(g, "", "\x01", "x")); g.IntN(3) {
	case 0:
		r.StartValue = &pb.ValueRange_StartValueOpen{StartValueOpen: start}
	case 1:
		r.StartValue = &pb.ValueRange_StartValueClosed{StartValueClosed: start}
	}
	switch end := []byte(pick(g, "x", "xy", "|")); g.IntN(3) {
	case 0:
		r.EndValue = &pb.ValueRange_EndValueOpen{EndValueOpen: end}
	case 1:
		r.EndValue = &pb.ValueRange_EndValueClosed{EndValueClosed: end}
	}
	return r
}

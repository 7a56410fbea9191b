package eval

import (
	"cmp"
	"regexp"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/row"
)

// InOrder returns the filter for a table that returns families in the given order, which is what limits
// and offsets count by. Without it they go by name.
func (f *Filter) InOrder(families []string) *Filter {
	if f == nil || slices.IsSorted(families) {
		return f
	}
	return &Filter{root: f.root, order: families}
}

// Arrange returns cells with their families in the given order, and any others last. It copies only if
// that moves a cell.
func Arrange(cells []row.Cell, families []string) []row.Cell {
	if len(families) == 0 || len(cells) == 0 || cells[0].Family == cells[len(cells)-1].Family {
		return cells
	}
	rank := func(c row.Cell) uint { return uint(slices.Index(families, c.Family)) }
	byRank := func(a, b row.Cell) int { return cmp.Compare(rank(a), rank(b)) }
	if slices.IsSortedFunc(cells, byRank) {
		return cells
	}
	cells = slices.Clone(cells)
	slices.SortStableFunc(cells, byRank)
	return cells
}

// counted returns the cells of in that keep picks from them as the table would return them.
func (r *run) counted(in []row.Cell, keep func([]row.Cell) []row.Cell) []row.Cell {
	out := keep(Arrange(in, r.order))
	row.Sort(out) // it moves cells only in Arrange's copy
	return slices.Clip(out)
}

// OrderUse says how the order of a row's families bears on a filter.
type OrderUse struct {
	// Cells means that it decides which cells the filter yields, and Match even whether it yields any.
	Cells, Match bool
}

// UsesOrder looks for limits and offsets that count across families. f must be within the service's limits.
func UsesOrder(f *pb.RowFilter) (use OrderUse) {
	use.Cells = use.walk(f, flow{}).cut
	return use
}

// flow describes the cells that reach a point of a filter.
type flow struct {
	oneFamily bool
	cut       bool // which cells they are depends on the order
}

func (u *OrderUse) walk(f *pb.RowFilter, in flow) flow {
	branches := func(filters ...*pb.RowFilter) flow {
		out := flow{oneFamily: in.oneFamily}
		for _, branch := range filters {
			out.cut = u.walk(branch, in).cut || out.cut
		}
		return out
	}
	switch f := f.GetFilter().(type) {
	case *pb.RowFilter_CellsPerRowLimitFilter, *pb.RowFilter_CellsPerRowOffsetFilter:
		in.cut = in.cut || !in.oneFamily
		return in
	case *pb.RowFilter_Chain_:
		for _, link := range f.Chain.GetFilters() {
			in = u.walk(link, in)
		}
		return in
	case *pb.RowFilter_Interleave_:
		return branches(f.Interleave.GetFilters()...)
	case *pb.RowFilter_Condition_:
		return branches(f.Condition.GetPredicateFilter(), f.Condition.GetTrueFilter(), f.Condition.GetFalseFilter())
	case nil, *pb.RowFilter_PassAllFilter, *pb.RowFilter_StripValueTransformer, *pb.RowFilter_ApplyLabelTransformer,
		*pb.RowFilter_RowKeyRegexFilter, *pb.RowFilter_RowSampleFilter:
		return in
	case *pb.RowFilter_Sink:
		u.Match = u.Match || in.cut
		return in
	case *pb.RowFilter_ColumnRangeFilter:
		in.oneFamily = true
	case *pb.RowFilter_FamilyNameRegexFilter:
		in.oneFamily = in.oneFamily || regexp.QuoteMeta(f.FamilyNameRegexFilter) == f.FamilyNameRegexFilter
	}
	u.Match = u.Match || in.cut
	return in
}

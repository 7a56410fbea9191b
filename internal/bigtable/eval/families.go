package eval

import (
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// FamiliesRead returns those of a table's families on whose cells the result of f can depend: it gives the same
// on a row that lacks the others. f must compile.
func FamiliesRead(f *pb.RowFilter, families []string) []string {
	return familyFlow{families}.feeding(f, families)
}

type familyFlow struct{ all []string }

// feeding returns the families of f's input that can change what it yields in the wanted ones.
func (flow familyFlow) feeding(f *pb.RowFilter, wanted []string) []string {
	switch f := f.GetFilter().(type) {
	case *pb.RowFilter_BlockAllFilter:
		return nil
	case *pb.RowFilter_FamilyNameRegexFilter:
		p, err := new(patterns).compile("family_name_regex_filter", []byte(f.FamilyNameRegexFilter))
		if err != nil {
			return wanted
		}
		return keep(wanted, p.matchString)
	case *pb.RowFilter_ColumnRangeFilter:
		return keep(wanted, func(name string) bool { return name == f.ColumnRangeFilter.GetFamilyName() })
	case *pb.RowFilter_CellsPerRowLimitFilter, *pb.RowFilter_CellsPerRowOffsetFilter, *pb.RowFilter_Sink:
		return flow.all
	case *pb.RowFilter_Chain_:
		for _, part := range slices.Backward(f.Chain.GetFilters()) {
			wanted = flow.feeding(part, wanted)
		}
	case *pb.RowFilter_Interleave_:
		var fed []string
		for _, part := range f.Interleave.GetFilters() {
			fed = flow.union(fed, flow.feeding(part, wanted))
		}
		return fed
	case *pb.RowFilter_Condition_:
		fed := flow.feeding(f.Condition.GetPredicateFilter(), flow.all)
		for _, branch := range []*pb.RowFilter{f.Condition.GetTrueFilter(), f.Condition.GetFalseFilter()} {
			if branch != nil {
				fed = flow.union(fed, flow.feeding(branch, wanted))
			}
		}
		return fed
	}
	return wanted // the others judge each cell, or each column, on its own
}

func (flow familyFlow) union(a, b []string) []string {
	return keep(flow.all, func(name string) bool { return slices.Contains(a, name) || slices.Contains(b, name) })
}

func keep(names []string, wanted func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !wanted(name) })
}

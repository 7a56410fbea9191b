package eval_test

import (
	"slices"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
)

func TestFamiliesRead(t *testing.T) {
	named := func(pattern string) *pb.RowFilter {
		return &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: pattern}}
	}
	when := func(predicate, then *pb.RowFilter) *pb.RowFilter {
		condition := &pb.RowFilter_Condition{PredicateFilter: predicate, TrueFilter: then}
		return &pb.RowFilter{Filter: &pb.RowFilter_Condition_{Condition: condition}}
	}
	sunk := &pb.RowFilter{Filter: &pb.RowFilter_Sink{Sink: true}}
	all := []string{"a", "b", "c"}
	for name, c := range map[string]struct {
		filter *pb.RowFilter
		want   []string
	}{
		"no filter":                  {nil, all},
		"a pattern":                  {named("a|c"), []string{"a", "c"}},
		"a column":                   {bt.Column("b", "q"), []string{"b"}},
		"nothing":                    {bt.BlockAll, nil},
		"two in a chain":             {bt.Chain(named("a|b"), bt.Latest, named("b|c")), []string{"b"}},
		"an interleave":              {bt.Interleave(named("c"), named("a")), []string{"a", "c"}},
		"a row's limit, afterwards":  {bt.Chain(named("b"), bt.FirstCell), []string{"b"}},
		"a row's limit, beforehand":  {bt.Chain(bt.FirstCell, named("b")), all},
		"a sink, beforehand":         {bt.Chain(bt.Interleave(sunk, bt.PassAll), named("b")), all},
		"a condition":                {when(named("a"), named("b")), []string{"a", "b"}},
		"a condition, and then less": {bt.Chain(when(named("a"), bt.PassAll), named("c")), []string{"a", "c"}},
	} {
		if got := eval.FamiliesRead(c.filter, all); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

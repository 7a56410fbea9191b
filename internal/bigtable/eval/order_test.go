package eval_test

import (
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

func TestLimitsAndOffsetsCountInTheTablesOrder(t *testing.T) {
	stored := row.Row{Key: "k", Cells: cells("a:x@1=1 m:x@1=2 z:x@1=3")}
	for filter, want := range map[string]string{
		"cells_per_row_limit_filter: 2":  "a:x@1=1 z:x@1=3",
		"cells_per_row_offset_filter: 2": "m:x@1=2",
	} {
		compiled, err := eval.Compile(parse(t, &pb.RowFilter{}, filter))
		if err != nil {
			t.Fatal(err)
		}
		got, err := compiled.InOrder([]string{"z", "a", "m"}).Apply(stored)
		if err != nil || show(got) != want {
			t.Errorf("%s gives %q (%v), want %q", filter, show(got), err, want)
		}
	}
}

func TestWhichFiltersDependOnTheOrderOfFamilies(t *testing.T) {
	const (
		limit     = "filters {cells_per_row_limit_filter: 1}"
		value     = `filters {value_regex_filter: "x"}`
		oneFamily = `filters {family_name_regex_filter: "d"}`
		families  = `filters {family_name_regex_filter: "d|e"}`
	)
	for filter, want := range map[string]eval.OrderUse{
		"chain {" + value + "}":                     {},
		"chain {" + value + limit + "}":             {Cells: true},
		"chain {" + limit + value + "}":             {Cells: true, Match: true},
		"chain {" + oneFamily + limit + value + "}": {},
		"chain {" + families + limit + value + "}":  {Cells: true, Match: true},
		"interleave {" + limit + value + "}":        {Cells: true},
	} {
		if got := eval.UsesOrder(parse(t, &pb.RowFilter{}, filter)); got != want {
			t.Errorf("%s: got %+v, want %+v", filter, got, want)
		}
	}
}

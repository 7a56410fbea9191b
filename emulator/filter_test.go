package emulator_test

import (
	"strings"
	"testing"

	bt "cloud.google.com/go/bigtable"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
)

var sink = bt.InternalRawProtoFilter(&btpb.RowFilter{Filter: &btpb.RowFilter_Sink{Sink: true}})

func bitmask(mask string) bt.Filter {
	return bt.InternalRawProtoFilter(&btpb.RowFilter{
		Filter: &btpb.RowFilter_ValueBitmaskFilter{ValueBitmaskFilter: &btpb.ValueBitmask{Mask: []byte(mask)}},
	})
}

func nested(depth int) bt.Filter {
	f := bt.FamilyFilter("b")
	for range depth {
		f = bt.ChainFilters(bt.PassAllFilter(), f)
	}
	return f
}

func TestFilters(t *testing.T) {
	f := inMemory(t)
	f.put("k", "b p 1 4", "a q 1 33", "a p 1 1", "a p 2 2")
	for _, test := range []struct {
		filter bt.Filter
		want   string
	}{
		{bt.CellsPerRowLimitFilter(3), "a:p@2=2 a:p@1=1 b:p@1=4"},
		{bt.CellsPerRowOffsetFilter(3), "a:q@1=33"},
		{bt.CellsPerRowOffsetFilter(9), ""},
		{bt.LatestNFilter(1), "a:p@2=2 a:q@1=33 b:p@1=4"},
		{bt.ColumnFilter("q|x"), "a:q@1=33"},
		{bt.ValueFilter("3"), ""},
		{bt.RowKeyFilter("x"), ""},
		{bt.ColumnRangeFilter("a", "p", "q"), "a:p@2=2 a:p@1=1"},
		{bt.ValueRangeFilter([]byte("2"), []byte("4")), "a:p@2=2 a:q@1=33"},
		{bt.TimestampRangeFilterMicros(2000, 0), "a:p@2=2"},
		{bitmask("\x02"), "a:p@2=2"},
		{nested(20), "b:p@1=4"},
		{bt.ChainFilters(bt.FamilyFilter("b"), bt.LabelFilter("l"), bt.StripValueFilter()), "b:p@1=[l]"},
		{bt.ChainFilters(bt.InterleaveFilters(bt.FamilyFilter("b"), bt.ColumnFilter("q"), bt.ValueFilter("33")),
			bt.CellsPerRowLimitFilter(3)), "a:q@1=33 a:q@1=33 b:p@1=4"},
		{bt.ChainFilters(bt.FamilyFilter("a"), bt.InterleaveFilters(bt.PassAllFilter(),
			bt.ChainFilters(bt.ValueFilter("1"), bt.LabelFilter("l"), sink)), bt.ColumnFilter("q")), "a:p@1=1[l] a:q@1=33"},
		{bt.ConditionFilter(bt.ValueFilter("4"), bt.ColumnFilter("q"), nil), "a:q@1=33"},
		{bt.ConditionFilter(bt.ValueFilter("5"), bt.ColumnFilter("q"), nil), ""},
		{bt.ConditionFilter(bt.ValueFilter("5"), nil, bt.FamilyFilter("b")), "b:p@1=4"},
	} {
		if got := f.row("k", bt.RowFilter(test.filter)); got != test.want {
			t.Errorf("%v: got %q, want %q", test.filter, got, test.want)
		}
	}
}

func TestRegexpsMatchRawBytes(t *testing.T) {
	f := inMemory(t)
	for _, key := range []string{"\n", "\x00", "é", "\xe9", "\xff"} {
		f.put(key, "a q 1 x")
	}
	for pattern, want := range map[string][]string{
		"é": {"é"}, "\xe9": {"\xe9"}, `\xff`: {"\xff"}, "\\Q\xff": {"\xff"}, "..": {"é"}, `\x00`: {"\x00"},
		".": {"\x00", "\xe9", "\xff"}, `\C`: {"\x00", "\n", "\xe9", "\xff"}, `[^\x00-\xe9]`: {"\xff"},
	} {
		f.equal(f.keys(nil, bt.RowFilter(bt.RowKeyFilter(pattern))), want)
	}
}

func TestBadFiltersAreRefusedOnAnEmptyTable(t *testing.T) {
	f := inMemory(t)
	for _, bad := range []bt.Filter{
		bt.ValueFilter("("), bt.ValueFilter("a)|(b"),
		bt.ValueFilter(strings.Repeat("x", 20_481)), bt.FamilyFilter("a:"), bt.RowKeyFilter(""),
		bt.LatestNFilter(0), bt.CellsPerRowLimitFilter(0), bt.CellsPerRowOffsetFilter(-1), bt.RowSampleFilter(1), bitmask(""),
		bt.LabelFilter("Upper"), bt.ChainFilters(bt.LabelFilter("a"), bt.LabelFilter("b")),
		bt.ChainFilters(bt.PassAllFilter()), bt.InterleaveFilters(), bt.ConditionFilter(sink, nil, nil), nested(20),
	} {
		bad = bt.ChainFilters(bt.BlockAllFilter(), bad)
		f.fails(codes.InvalidArgument, errOf(f.table.ReadRow(f.ctx, "k", bt.RowFilter(bad))))
		f.fails(codes.InvalidArgument, f.table.Apply(f.ctx, "k", bt.NewCondMutation(bad, sets("a q 1 x"), nil)))
	}
}

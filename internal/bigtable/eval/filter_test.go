package eval_test

import (
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

const (
	sample = "a:x@3=p a:x@1=q a:y@2=rs b:x@4=t"
	pass   = "pass_all_filter: true"
)

func list(kind string, parts ...string) string {
	return kind + " { filters {" + strings.Join(parts, "} filters {") + "} }"
}
func chain(parts ...string) string      { return list("chain", parts...) }
func interleave(parts ...string) string { return list("interleave", parts...) }

func nested(depth int) string {
	text := pass
	for range depth {
		text = chain(pass, text)
	}
	return text
}

func filter(t testing.TB, text string) *pb.RowFilter { return parse(t, &pb.RowFilter{}, text) }

func apply(t testing.TB, f *pb.RowFilter, r row.Row) ([]row.Cell, error) {
	t.Helper()
	compiled, err := eval.Compile(f)
	if err != nil {
		t.Fatalf("Compile(%v): %v", f, err)
	}
	return compiled.Apply(r)
}

var filterCases = []struct{ filter, want string }{
	{"", sample},
	{pass, sample},
	{nested(eval.MaxFilterDepth), sample},
	{"block_all_filter: true", ""},
	{"sink: true", sample},
	{`row_key_regex_filter: "k.y"`, sample},
	{`row_key_regex_filter: "k"`, ""},
	{`family_name_regex_filter: "b|c"`, "b:x@4=t"},
	{`column_qualifier_regex_filter: "x"`, "a:x@3=p a:x@1=q b:x@4=t"},
	{`value_regex_filter: "."`, "a:x@3=p a:x@1=q b:x@4=t"},
	{`column_range_filter {family_name: "a"}`, "a:x@3=p a:x@1=q a:y@2=rs"},
	{`column_range_filter {family_name: "a" start_qualifier_open: "x" end_qualifier_closed: "y"}`, "a:y@2=rs"},
	{`column_range_filter {family_name: "a" start_qualifier_closed: "x" end_qualifier_open: "y"}`, "a:x@3=p a:x@1=q"},
	{`column_range_filter {family_name: "a" end_qualifier_open: ""}`, ""},
	{`timestamp_range_filter {start_timestamp_micros: 2 end_timestamp_micros: 4}`, "a:x@3=p a:y@2=rs"},
	{`timestamp_range_filter {start_timestamp_micros: 4}`, "b:x@4=t"},
	{`value_range_filter {start_value_open: "p" end_value_closed: "rs"}`, "a:x@1=q a:y@2=rs"},
	{`value_range_filter {start_value_closed: "p" end_value_open: "rs"}`, "a:x@3=p a:x@1=q"},
	{`value_bitmask_filter {mask: "\x71"}`, "a:x@1=q"},
	{`value_bitmask_filter {mask: "\x00\x00"}`, "a:y@2=rs"},
	{"cells_per_row_offset_filter: 3", "b:x@4=t"},
	{"cells_per_row_offset_filter: 9", ""},
	{"cells_per_row_limit_filter: 2", "a:x@3=p a:x@1=q"},
	{"cells_per_column_limit_filter: 1", "a:x@3=p a:y@2=rs b:x@4=t"},
	{"strip_value_transformer: true", "a:x@3= a:x@1= a:y@2= b:x@4="},
	{chain("cells_per_row_limit_filter: 1", `apply_label_transformer: "l-1"`), "a:x@3=p/l-1"},
	{interleave(`family_name_regex_filter: "b"`, "cells_per_row_limit_filter: 1"), "a:x@3=p b:x@4=t"},
	{chain(interleave(pass, pass), "cells_per_row_limit_filter: 3"), "a:x@3=p a:x@3=p a:x@1=q"},
	{chain(interleave(pass, pass), "cells_per_column_limit_filter: 2",
		`family_name_regex_filter: "a"`), "a:x@3=p a:x@3=p a:y@2=rs a:y@2=rs"},
	{chain("cells_per_row_limit_filter: 1",
		interleave(`apply_label_transformer: "l"`, `apply_label_transformer: "m"`)), "a:x@3=p/l a:x@3=p/m"},
	{`condition {predicate_filter {value_regex_filter: "q"} true_filter {cells_per_row_limit_filter: 1}}`, "a:x@3=p"},
	{`condition {predicate_filter {value_regex_filter: "q"} false_filter {}}`, ""},
	{`condition {predicate_filter {row_key_regex_filter: "z"} true_filter {}}`, ""},
	{`condition {predicate_filter {row_key_regex_filter: "z"} false_filter {}}`, sample},
	{`condition {true_filter {}}`, sample},
	{
		chain(`family_name_regex_filter: "a"`,
			interleave(pass, chain(`apply_label_transformer: "s"`, "sink: true")), `column_qualifier_regex_filter: "y"`),
		"a:x@3=p/s a:x@1=q/s a:y@2=rs/s a:y@2=rs",
	},
}

func TestFilters(t *testing.T) {
	for _, tc := range filterCases {
		r := row.Row{Key: "key", Cells: cells(sample)}
		got, err := apply(t, filter(t, tc.filter), r)
		if err != nil || show(got) != tc.want {
			t.Errorf("%s\n got %s (%v)\nwant %s", tc.filter, show(got), err, tc.want)
		}
		if show(r.Cells) != sample {
			t.Errorf("%s changed its input to %s", tc.filter, show(r.Cells))
		}
	}
}

func TestRegexesMatchWholeStringsOfRawBytes(t *testing.T) {
	for _, tc := range []struct {
		regex, value string
		want         bool
	}{
		{"", "", true}, {"", "a", false},
		{"a|ab", "ab", true}, {"a|b", "ab", false}, {"a.*?", "abc", true},
		{"a.", "a\n", false}, {`a\C`, "a\n", true}, {"a+", "a\n", false}, {"(?m)a$", "a\nb", false},
		{"é", "é", true}, {"é+", "é", true}, {".", "é", false}, {"..", "é", true},
		{"\xff", "\xff", true}, {`\xff`, "\xff", true}, {"\xff+", "\xff\xff", true}, {"\xff.", "ÿ", false},
		{"[\x80-\xff]\x00", "\xe9\x00", true}, {"[^a]", "\xff", true},
		{`\x{00ff}`, "\xff", true}, {`\Q\x{100}`, `\x{100}`, true},
		{"(?i)ab", "aB", true}, {`.\Qa.`, "xa.", true}, {`.\Qa.`, "xab", false},
	} {
		f := &pb.RowFilter{Filter: &pb.RowFilter_ValueRegexFilter{ValueRegexFilter: []byte(tc.regex)}}
		got, err := apply(t, f, row.Row{Cells: []row.Cell{{Value: []byte(tc.value)}}})
		if err != nil || (len(got) == 1) != tc.want {
			t.Errorf("%q on %q: %d cells (%v), want match %v", tc.regex, tc.value, len(got), err, tc.want)
		}
	}
}

func TestSampleKeepsOrDropsWholeRows(t *testing.T) {
	f, sizes := filter(t, "row_sample_filter: 0.5"), map[int]int{}
	for range 200 {
		got, _ := apply(t, f, row.Row{Cells: cells(sample)})
		sizes[len(got)]++
	}
	if len(sizes) != 2 || sizes[0] == 0 || sizes[4] == 0 {
		t.Errorf("rows by number of cells: %v", sizes)
	}
}

func TestCompileRefuses(t *testing.T) {
	for text, want := range map[string]string{
		nested(eval.MaxFilterDepth + 1):                                 "deep",
		`value_regex_filter: "` + strings.Repeat("a", 20480) + `"`:      "20480",
		`value_regex_filter: "(` + strings.Repeat("a", 999) + `){999}"`: "too large",
		`value_regex_filter: "a)(b"`:                                    "invalid regex",
		`value_regex_filter: "\\x{100}"`:                                "raw bytes",
		`row_key_regex_filter: ""`:                                      "empty",
		`family_name_regex_filter: "(?:a)"`:                             "':'",
		chain(pass):                                                     "two",
		interleave(pass):                                                "two",
		chain("block_all_filter: true", `value_regex_filter: "["`):      "invalid regex",
		chain(`apply_label_transformer: "a"`, interleave(pass, `apply_label_transformer: "b"`)): "only one",
		`apply_label_transformer: "aB"`:                               "1 to 15",
		`apply_label_transformer: "0123456789abcdef"`:                 "1 to 15",
		"condition {true_filter {" + chain(pass, "sink: true") + "}}": "inside a condition",
		"pass_all_filter: false":                                      "must be true",
		"row_sample_filter: nan":                                      "above 0",
		"row_sample_filter: 1.5":                                      "below 1",
		"cells_per_row_offset_filter: -1":                             "negative",
		"cells_per_row_limit_filter: 0":                               "above 0",
		"cells_per_column_limit_filter: -1":                           "above 0",
	} {
		_, err := eval.Compile(filter(t, text))
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want InvalidArgument with %q", text, err, want)
		}
	}
}

func TestEndlessFilterIsRefusedWithoutWalkingIt(t *testing.T) {
	loop := &pb.RowFilter_Chain{}
	f := &pb.RowFilter{Filter: &pb.RowFilter_Chain_{Chain: loop}}
	loop.Filters = slices.Repeat([]*pb.RowFilter{f}, 100)
	if _, err := eval.Compile(f); status.Code(err) != codes.InvalidArgument {
		t.Errorf("Compile: %v", err)
	}
	if _, err := eval.BindKey(f, "k"); status.Code(err) != codes.InvalidArgument {
		t.Errorf("BindKey: %v", err)
	}
}

func TestCellsAreCapped(t *testing.T) {
	doublings := func(n int) *pb.RowFilter {
		return filter(t, chain(slices.Repeat([]string{interleave(pass, pass)}, n)...))
	}
	r := row.Row{Cells: cells("a:x@1=v")}
	if got, err := apply(t, doublings(10), r); err != nil || len(got) != 1024 {
		t.Errorf("10 doublings: %d cells, %v", len(got), err)
	}
	if got, err := apply(t, doublings(60), r); status.Code(err) != codes.InvalidArgument || got != nil {
		t.Errorf("60 doublings: %d cells, %v", len(got), err)
	}
}

func TestShape(t *testing.T) {
	for _, tc := range []struct {
		filter  string
		depth   int
		usesKey bool
	}{
		{"", 0, false},
		{`row_key_regex_filter: "a"`, 0, true},
		{nested(3), 3, false},
		{interleave(`condition {false_filter {row_key_regex_filter: "a"}}`, pass), 2, true},
	} {
		f := filter(t, tc.filter)
		if depth, usesKey := eval.Shape(f); depth != tc.depth || usesKey != tc.usesKey {
			t.Errorf("Shape(%s) = %d, %v", tc.filter, depth, usesKey)
		}
		if n := testing.AllocsPerRun(10, func() { eval.Shape(f) }); n != 0 {
			t.Errorf("Shape(%s) allocates %v times", tc.filter, n)
		}
	}
}

// FuzzFilter checks that any filter is refused cleanly or yields sorted cells of the row, and that
// binding the key changes nothing but the need for it.
func FuzzFilter(f *testing.F) {
	for _, tc := range filterCases {
		wire, err := proto.Marshal(filter(f, tc.filter))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(wire, "key")
	}
	f.Fuzz(func(t *testing.T, wire []byte, key string) {
		original := &pb.RowFilter{}
		if proto.Unmarshal(wire, original) != nil {
			return
		}
		compiled, err := eval.Compile(original)
		r := row.Row{Key: key, Cells: cells(sample)}
		var got []row.Cell
		if err == nil {
			got, err = compiled.Apply(r)
		}
		if err != nil {
			if status.Code(err) != codes.InvalidArgument {
				t.Fatal(err)
			}
			return
		}
		if show(r.Cells) != sample || !slices.IsSortedFunc(got, row.Compare) {
			t.Fatalf("%v: input %s, output %s", original, show(r.Cells), show(got))
		}
		for _, c := range got {
			if _, found := slices.BinarySearchFunc(r.Cells, c, row.Compare); !found {
				t.Fatalf("%v made up the cell %v", original, c)
			}
		}
		before := proto.Clone(original)
		bound, err := eval.BindKey(original, key)
		if _, usesKey := eval.Shape(bound); err != nil || usesKey || !proto.Equal(before, original) {
			t.Fatalf("BindKey(%v) = %v, %v", before, bound, err)
		}
		if again, err := apply(t, bound, row.Row{Key: "other", Cells: r.Cells}); err != nil ||
			(show(again) != show(got) && !strings.Contains(original.String(), "row_sample_filter")) {
			t.Fatalf("%v gives %s, but once bound %s (%v)", original, show(got), show(again), err)
		}
	})
}

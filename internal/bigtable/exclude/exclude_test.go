package exclude_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/row"
)

var spec = exclude.Spec{
	Families: []string{"old", "o.k"},
	Columns:  []string{"a:x"},
	Keys:     []string{"{tenant}#tmp#{rest}"},
	Before:   time.UnixMilli(5),
}

func rules(t *testing.T, s exclude.Spec) *exclude.Rules {
	t.Helper()
	r, err := exclude.New(s)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestNewRefuses(t *testing.T) {
	var many []string
	for i := range 1000 {
		many = append(many, fmt.Sprintf("a:column%d", i))
	}
	for _, tc := range []struct {
		spec exclude.Spec
		want string
	}{
		{exclude.Spec{Families: []string{"a:b"}}, "families: "},
		{exclude.Spec{Columns: []string{"a"}}, "columns: "},
		{exclude.Spec{Columns: []string{":q"}}, "columns: "},
		{exclude.Spec{Columns: many}, "columns: hiding"},
		{exclude.Spec{Keys: []string{"{a"}}, "keys: "},
		{exclude.Spec{Keys: []string{"{hash(a)%4}#{a}"}}, "keys: "},
		{exclude.Spec{Before: time.Unix(-1, 0)}, "before: "},
		{exclude.Spec{Before: time.UnixMicro(1500)}, "before: "},
	} {
		if _, err := exclude.New(tc.spec); err == nil || !strings.HasPrefix(err.Error(), tc.want) {
			t.Errorf("%.100v: got %v, want %q", tc.spec, err, tc.want)
		}
	}
}

func TestKeep(t *testing.T) {
	r := rules(t, spec)
	cells := []row.Cell{
		{Family: "a", Qualifier: []byte("x"), Timestamp: 9000},
		{Family: "a", Qualifier: []byte("y"), Timestamp: 5000},
		{Family: "a", Qualifier: []byte("y"), Timestamp: 4999},
		{Family: "b", Qualifier: []byte("x"), Timestamp: 9000},
		{Family: "old", Timestamp: 9000},
	}
	kept := r.Keep(nil, row.Row{Key: "t#u#1", Cells: cells})
	if !row.Equal(kept, []row.Cell{cells[1], cells[3]}) {
		t.Fatalf("kept %v", kept)
	}
	if again := r.Keep(nil, row.Row{Key: "t#u#1", Cells: kept}); &again[0] != &kept[0] {
		t.Error("a row with nothing to drop was copied")
	}
	if got := r.Keep(nil, row.Row{Key: "t#tmp#1", Cells: cells}); got != nil {
		t.Errorf("an excluded key kept %v", got)
	}
	s := row.Schema{Families: []row.Family{{Name: "old"}, {Name: "z"}}, Micros: true}
	if got := r.Schema(s); len(got.Families) != 1 || got.Families[0].Name != "z" || !got.Micros ||
		s.Families[0].Name != "old" {
		t.Errorf("Schema gave %v and left %v", got, s)
	}
}

func TestFilterEqualsKeep(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	families, qualifiers := []string{"a", "a.b", "axb"}, []string{"", "\x00", "q", "q\x00", "q:r", "\xff"}
	var schema row.Schema
	var all row.Row
	for _, f := range families {
		schema.Families = append(schema.Families, row.Family{Name: f})
		for _, q := range qualifiers {
			for ts := int64(3000); ts >= 0; ts -= 1000 {
				all.Cells = append(all.Cells, row.Cell{Family: f, Qualifier: []byte(q), Timestamp: ts})
			}
		}
	}
	for range 1000 {
		var s exclude.Spec
		for range rng.IntN(4) {
			s.Families = append(s.Families, families[rng.IntN(len(families))])
		}
		for range rng.IntN(5) {
			s.Columns = append(s.Columns, families[rng.IntN(len(families))]+":"+qualifiers[rng.IntN(len(qualifiers))])
		}
		if ms := rng.Int64N(3); ms > 0 {
			s.Before = time.UnixMilli(ms)
		}
		r := rules(t, s)
		f := r.Filter()
		compiled, err := eval.Compile(f)
		if depth, _ := eval.Shape(f); err != nil || depth > 2 || (f != nil) != r.HasCellRules() {
			t.Fatalf("%q: filter %v, %v", s, f, err)
		}
		if got, err := compiled.Apply(all); err != nil || !row.Equal(got, r.Keep(nil, all)) {
			t.Fatalf("%q: the filter %v disagrees with Keep (%v)", s, f, err)
		}
	}
}

func TestMutations(t *testing.T) {
	const plain = `delete_from_row {}`
	r := rules(t, spec)
	for _, tc := range []struct {
		key, mutation string
		kept          int // of the mutation and a row delete after it
		touched       bool
	}{
		{"k", `set_cell {family_name: "a" timestamp_micros: -1}`, 2, false},
		{"k", `set_cell {family_name: "a" timestamp_micros: 5000}`, 2, false},
		{"k", `set_cell {family_name: "a" timestamp_micros: 4000}`, 1, true},
		{"k", `set_cell {family_name: "a" column_qualifier: "x" timestamp_micros: -1}`, 1, true},
		{"k", `set_cell {family_name: "old" timestamp_micros: -1}`, 1, true},
		{"k", `add_to_cell {family_name: "a" timestamp {raw_timestamp_micros: 0}}`, 1, true},
		{"k", `add_to_cell {family_name: "a" timestamp {raw_timestamp_micros: 5000}}`, 2, false},
		{"k", `merge_to_cell {family_name: "a" column_qualifier {raw_value: "x"}}`, 1, true},
		{"k", `delete_from_family {family_name: "old"}`, 1, false},
		{"k", `delete_from_column {family_name: "old"}`, 1, false},
		{"k", `delete_from_family {family_name: "a"}`, 2, false},
		{"t#tmp#1", `set_cell {family_name: "a" timestamp_micros: -1}`, 0, true},
		{"t#tmp#1", plain, 0, false},
	} {
		var req pb.MutateRowRequest
		if err := prototext.Unmarshal(fmt.Appendf(nil, "mutations {%s} mutations {%s}",
			tc.mutation, plain), &req); err != nil {
			t.Fatal(err)
		}
		given := slices.Clone(req.GetMutations())
		kept, touched := r.Mutations(tc.key, req.GetMutations())
		if !slices.Equal(kept, given[2-tc.kept:]) || touched != tc.touched || !slices.Equal(given, req.GetMutations()) {
			t.Errorf("%s on %s: kept %v, touched %v", tc.mutation, tc.key, kept, touched)
		}
	}
}

func TestReads(t *testing.T) {
	r := rules(t, spec)
	for text, want := range map[string]bool{
		``:                                false,
		`family_name_regex_filter: "old"`: true,
		`family_name_regex_filter: "^(old|o\\.k)$"`:                                                    true,
		`family_name_regex_filter: "old|a"`:                                                            false,
		`family_name_regex_filter: ".*"`:                                                               false,
		`column_qualifier_regex_filter: "^(?:y|x)$"`:                                                   true,
		`column_qualifier_regex_filter: "x.*"`:                                                         false,
		`column_range_filter {family_name: "old"}`:                                                     true,
		`column_range_filter {family_name: "a"}`:                                                       false,
		`column_range_filter {family_name: "a" start_qualifier_closed: "x"}`:                           true,
		`column_range_filter {family_name: "a" start_qualifier_open: "x"}`:                             false,
		`timestamp_range_filter {start_timestamp_micros: 4000}`:                                        true,
		`timestamp_range_filter {start_timestamp_micros: 5000}`:                                        false,
		`timestamp_range_filter {end_timestamp_micros: 9000}`:                                          false,
		`timestamp_range_filter {end_timestamp_micros: 5000}`:                                          true,
		`chain {filters {column_qualifier_regex_filter: "x"} filters {family_name_regex_filter: "a"}}`: true,
		`chain {filters {column_qualifier_regex_filter: "x"} filters {family_name_regex_filter: "b"}}`: false,
		`interleave {filters {} filters {condition {false_filter {family_name_regex_filter: "old"}}}}`: true,
	} {
		var f pb.RowFilter
		if err := prototext.Unmarshal([]byte(text), &f); err != nil {
			t.Fatal(err)
		}
		if got := r.Reads(&f); got != want {
			t.Errorf("Reads(%s) = %v", text, got)
		}
	}
}

func TestFingerprint(t *testing.T) {
	if r := rules(t, exclude.Spec{}); !r.Empty() || r.Fingerprint() != "" {
		t.Errorf("no rules: Empty %v, fingerprint %q", r.Empty(), r.Fingerprint())
	}
	want, err := os.ReadFile("testdata/fingerprint.golden")
	if err != nil {
		t.Fatal(err)
	}
	got := rules(t, exclude.Spec{
		Families: []string{"tmp", "old", "tmp"},
		Columns:  []string{"a:x:é\xff", "old:covered", "a:"},
		Keys:     []string{`{tenant}\x23tmp#{rest}`, "{tenant}#tmp#{rest}"},
		Before:   time.Date(2024, 1, 31, 1, 0, 0, 0, time.FixedZone("", 3600)),
	}).Fingerprint()
	if got != strings.TrimSpace(string(want)) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

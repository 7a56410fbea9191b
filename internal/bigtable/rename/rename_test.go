package rename

import (
	"io"
	"maps"
	"slices"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
)

var (
	asked = map[string]string{"a": "b", "b": "a", "f": "g", "g": "pro.file", "x-y": "X"}
	names = []string{"a", "b", "ab", "f", "g", "pro.file", "pro_file", "x-y", "X", "x", "_btm"}
)

func renaming(t *testing.T) *Families {
	f, err := New(asked)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestNamesAreOneToOne(t *testing.T) {
	f := renaming(t)
	for _, name := range names {
		if want, renamed := asked[name]; f.Shown(f.Stored(name)) != name || (renamed && f.Stored(name) != want) {
			t.Errorf("%s is stored as %s, which is shown as %s", name, f.Stored(name), f.Shown(f.Stored(name)))
		}
		if _, displaced := f.Displaced(name); displaced != (name == "pro.file" || name == "X") {
			t.Errorf("%s: displaced is %t", name, displaced)
		}
	}
}

func TestARegexPassesTheSameFamilies(t *testing.T) {
	f := renaming(t)
	for _, expr := range []string{
		"", "a", "^f$", "a|f|ab", `x\-y`, "pro.file", `pro\.file`, ".*", ".", "a.*", "[^a].*", "(?i)x", "(?i)A|F",
		`\Qg`, "a?b?", "_btm|g",
	} {
		var want []string
		for _, name := range eval.FamiliesRead(matching(expr), names) {
			want = append(want, f.Stored(name))
		}
		got := eval.FamiliesRead(f.Filter(matching(expr)), names)
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%q passes the stored families %q, want %q", expr, got, want)
		}
	}
	if invalid := matching("a)(f"); f.Filter(invalid) != invalid {
		t.Error("an invalid regex was changed")
	}
	if got := f.Filter(matching("^f$|a")); got.GetFamilyNameRegexFilter() != "g|b" {
		t.Errorf("a list of names became %v", got)
	}
}

func TestTheCallersMessagesStayAsTheyAre(t *testing.T) {
	f := renaming(t)
	filter := chain(&pb.RowFilter{
		Filter: &pb.RowFilter_ColumnRangeFilter{ColumnRangeFilter: &pb.ColumnRange{FamilyName: "a"}},
	}, nil)
	merge := &pb.Mutation{Mutation: &pb.Mutation_MergeToCell_{MergeToCell: &pb.Mutation_MergeToCell{FamilyName: "a"}}}
	muts := []*pb.Mutation{nil, merge}
	before := proto.CloneOf(filter)
	storedRange := f.Filter(filter).GetChain().Filters[0].GetColumnRangeFilter()
	storedMerge := f.Mutations(muts)[1].GetMergeToCell()
	if storedRange.FamilyName != "b" || storedMerge.FamilyName != "b" {
		t.Errorf("got %v and %v", storedRange, storedMerge)
	}
	if !proto.Equal(before, filter) || muts[1].GetMergeToCell().FamilyName != "a" {
		t.Errorf("the caller now has %v and %v", filter, muts)
	}
}

func TestAnErrorNamesTheApplicationsFamily(t *testing.T) {
	f := renaming(t)
	got := status.Convert(f.Error(status.Error(codes.NotFound, `row "b": column family "b" is not a family`)))
	if got.Code() != codes.NotFound || got.Message() != `row "b": column family "a" is not a family` {
		t.Errorf("got %v", got)
	}
	if f.Error(io.EOF) != io.EOF { //nolint:errorlint // it must be that very value
		t.Error("the end of a stream was changed")
	}
}

// Logs and markers hold the fingerprint, so it must never change.
func TestFingerprint(t *testing.T) {
	const layout = `copy "{row}" -> "{row}"`
	got := layout + renaming(t).Fingerprint()
	if want := layout + " renaming a:b,b:a,f:g,g:pro.file,x-y:X"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if rest, read := Cut(got); rest != layout || !maps.Equal(read, asked) {
		t.Errorf("read back as %s and %v", rest, read)
	}
	if none, _ := New(map[string]string{"a": "a"}); none.Fingerprint() != "" {
		t.Errorf("a name that stays has the fingerprint %q", none.Fingerprint())
	}
}

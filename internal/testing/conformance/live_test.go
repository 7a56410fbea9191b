package conformance

import (
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestComparableHidesOnlyWhatRealTablesNeedNotShare(t *testing.T) {
	c := NewComparison(Setup{OtherTenant: "busy"})
	const a, b, busy = `"a#u#1"`, `"b#u#1"`, `"busy#u#1"`
	const older, newer = "\t" + `d:"a"@1000="x"`, "\t" + `d:"a"@2000="x"`
	for name, test := range map[string]struct {
		limit     int64
		want, got []string
		same      bool
	}{
		"server times": {
			want: []string{a + "\td:\"a\"@1800000000001000=\"x\""},
			got:  []string{a + "\td:\"a\"@1800000000007000=\"x\""}, same: true,
		},
		"copies of a cell": {
			want: []string{a + older + "x" + older + "y"}, got: []string{a + older + "y" + older + "x"}, same: true,
		},
		"the other tenant's rows":     {want: []string{a}, got: []string{a, busy}, same: true},
		"a limit that those used up":  {limit: 2, want: []string{a, b}, got: []string{a, busy}, same: true},
		"a row missing under a limit": {limit: 2, want: []string{a, b}, got: []string{a}},
		"given timestamps":            {want: []string{a + older}, got: []string{a + newer}},
		"the order of versions":       {want: []string{a + newer + older}, got: []string{a + older + newer}},
	} {
		req := &pb.ReadRowsRequest{RowsLimit: test.limit}
		want, got := c.comparable(req, answer{lines: test.want}, answer{lines: test.got})
		if want.equal(got) != test.same {
			t.Errorf("%s: compared %q with %q", name, want.lines, got.lines)
		}
	}
}

// Our emulator neither resets a row nor ends a message inside one, and the service may do both.
func TestRowDecoderTakesAResetAndARowInTwoMessages(t *testing.T) {
	start := func(value string, size int32) *pb.ReadRowsResponse_CellChunk {
		return &pb.ReadRowsResponse_CellChunk{
			RowKey: []byte("k"), FamilyName: wrapperspb.String("d"), Qualifier: wrapperspb.Bytes([]byte("c")),
			TimestampMicros: 1000, Value: []byte(value), ValueSize: size,
		}
	}
	reset := &pb.ReadRowsResponse_CellChunk{RowStatus: &pb.ReadRowsResponse_CellChunk_ResetRow{ResetRow: true}}
	end := &pb.ReadRowsResponse_CellChunk{
		Value: []byte("w"), RowStatus: &pb.ReadRowsResponse_CellChunk_CommitRow{CommitRow: true},
	}
	var d rowDecoder
	for _, message := range [][]*pb.ReadRowsResponse_CellChunk{{start("old", 0), reset, start("ne", 3)}, {end}} {
		if err := d.add(message); err != nil {
			t.Fatal(err)
		}
	}
	if want := `"k"` + cellSeparator + `d:"c"@1000="new"`; len(d.lines) != 1 || d.lines[0] != want {
		t.Errorf("got %q, want %q", d.lines, want)
	}
}

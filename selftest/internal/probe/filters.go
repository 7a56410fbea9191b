package probe

import (
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

func familiesLike(regex string) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: regex}}
}

func filters(t *trial) {
	// The row's cells. The token holds the bytes that a value range is likeliest to get wrong.
	const (
		older   = "_btm:i1@0=k"
		newer   = "_btm:i2@0=k"
		token   = "_btm:t@0=\x01\x00\xff"
		newest  = "d:c@2000=new"
		oldest  = "d:c@1000=old"
		unnamed = "dd:@1000=x"
	)
	t.write("row",
		setMeta("i2", "k"), setMeta("i1", "k"), setMeta("t", "\x01\x00\xff"),
		set("c", 1000, "old"), set("c", 2000, "new"), bt.Set(otherFamily, nil, 1000, []byte("x")))
	data := bt.Columns(dataFamily, row.Range{})
	oldestIntent := bt.Chain(anyIntent, bt.FirstCell)
	tokenIsNot := func(value string) *pb.RowFilter { return bt.Chain(anyToken, bt.ValueIsNot([]byte(value))) }
	for _, c := range []struct {
		name   string
		filter *pb.RowFilter
		want   []string
	}{
		{"a family", data, []string{newest, oldest}},
		{"a family's whole name", familiesLike(dataFamily), []string{newest, oldest}},
		{"all but the meta family", familiesLike(`[^_].*`), []string{newest, oldest, unnamed}},
		{"the empty qualifier", bt.Column(otherFamily, ""), []string{unnamed}},
		{"a prefix of qualifiers", anyIntent, []string{older, newer}},
		{"an absent column", anySeal, nil},
		{"the oldest intent", oldestIntent, []string{older}},
		{"the token", tokenIs("\x01\x00\xff"), []string{token}},
		{"a prefix of the token", tokenIs("\x01\x00"), nil},
		{"any other token", tokenIsNot("\x01\x00\xff"), nil},
		{"any token but a prefix", tokenIsNot("\x01\x00"), []string{token}},
		{"a time range", bt.Chain(data, bt.Times(1000, 2000)), []string{oldest}},
		{"the latest versions", bt.Chain(data, bt.Latest), []string{newest}},
		{"keys only", bt.Chain(data, bt.KeysOnly), []string{"d:c@2000="}},
		{"data beside an intent", bt.Interleave(bt.Chain(data, bt.FirstCell), oldestIntent), []string{older, newest}},
		{"nothing", bt.BlockAll, nil},
	} {
		if got := show(t.read("row", c.filter)); !slices.Equal(got, c.want) {
			t.failf("the filter for %s passed %q and not %q", c.name, got, c.want)
		}
		matched := t.writeIf("row", c.filter, list(bt.DeleteFamily(sumFamily)), nil)
		if matched != (len(c.want) > 0) {
			t.failf("the predicate for %s gave %t", c.name, matched)
		}
	}
	listedKeys(t)
}

// listedKeys checks the filter by which a list of keys is read from a packed table.
func listedKeys(t *trial) {
	want := []string{"\x00", "\n", "a.", "a|b", "é", "\xc3", "\xff\x80"}
	slices.Sort(want)
	t.fill(slices.Concat(want, []string{"a", "a.b", "ab", "b", "\xe9", "\xff"})...)
	var keys []string
	for _, key := range want {
		keys = append(keys, t.prefix+key)
	}
	if got := t.keysOf(t.scan(bt.Read{Ranges: t.all(), Filter: bt.RowKeyIn(keys)})); !slices.Equal(got, want) {
		t.failf("the filter for a list of keys passed %q and not %q", got, want)
	}
}

func rowSample(t *trial) {
	const rows = 400
	t.fill(numbered(rows)...)
	half := &pb.RowFilter{Filter: &pb.RowFilter_RowSampleFilter{RowSampleFilter: 0.5}}
	// The bounds are eight standard deviations from the mean.
	if got := len(t.scan(bt.Read{Ranges: t.all(), Filter: half})); got < 120 || got > 280 {
		t.failf("half of %d rows came to %d", rows, got)
	}
}

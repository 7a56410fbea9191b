package probe

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

func filterLimits(t *trial) {
	t.write("row", set("c", 1000, "x"))
	deep := bt.PassAll
	for range bt.MaxFilterDepth {
		deep = bt.Chain(bt.PassAll, deep)
	}
	padded := func(n int) *pb.RowFilter {
		return bt.Interleave(bt.PassAll, bt.Columns(otherFamily, row.Range{Start: strings.Repeat("q", n)}))
	}
	large := padded(2*bt.MaxFilterSize - proto.Size(padded(bt.MaxFilterSize)))
	for _, limit := range []struct {
		what   string
		filter *pb.RowFilter
	}{
		{fmt.Sprintf("a filter nested %d deep", bt.MaxFilterDepth), deep},
		{fmt.Sprintf("a filter of %d bytes", bt.MaxFilterSize), large},
	} {
		r, err := t.table.Row(t.ctx, t.prefix+"row", limit.filter)
		t.must(limit.what, err)
		res := t.try(bt.Write{Kind: bt.Conditional, Key: "row", Predicate: limit.filter, Else: list(bt.DeleteRow())})
		t.must(limit.what+", as a predicate", res.Err)
		if len(r.Cells) != 1 || !res.Matched {
			t.failf("%s did not pass the row's cell", limit.what)
		}
	}
}

func requestLimits(t *trial) {
	// So many keys of the greatest length take more than one request to ask for.
	var keys []string
	var points []row.Range
	for _, n := range numbered(150) {
		key := n + strings.Repeat("k", bt.MaxKey-len(t.prefix)-len(n))
		keys = append(keys, key)
		points = append(points, row.Point(t.prefix+key))
	}
	t.fill(keys...)
	if got := t.keysOf(t.scan(bt.Read{Ranges: points})); !slices.Equal(got, keys) {
		t.failf("a list of %d keys of %d bytes returned %d rows", len(keys), bt.MaxKey, len(got))
	}
	muts := append(slices.Repeat(list(set("c", 1000, "")), bt.MaxMutations-1), set("c", 1000, "last"))
	step := fmt.Sprintf("a write of %d mutations", len(muts))
	t.must(step, t.try(bt.Write{Key: "row", Mutations: muts}).Err)
	t.expect("after "+step, "row", "d:c@1000=last")
}

func largeCells(t *trial) {
	value := bytes.Repeat([]byte("1234567"), 5<<20/7)
	step := fmt.Sprintf("a cell of %d bytes", len(value))
	t.must(step, t.try(bt.Write{Key: "row", Mutations: list(bt.Set(dataFamily, nil, 1000, value))}).Err)
	if cells := t.read("row", nil); len(cells) != 1 || !bytes.Equal(cells[0].Value, value) {
		t.failf("%s came back changed", step)
	}
}

// numbered returns n keys in order.
func numbered(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("%04d", i))
	}
	return keys
}

package probe

import (
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// writeFamilies gives a row one cell in each family, in that order.
func (t *trial) writeFamilies(key string, families []string) {
	for _, family := range families {
		t.write(key, bt.Set(family, []byte("c"), 1000, nil))
	}
}

// familiesOf returns a row's families in the order in which they come.
func (t *trial) familiesOf(key string, filter *pb.RowFilter) (families []string) {
	req := &pb.ReadRowsRequest{Rows: &pb.RowSet{RowKeys: [][]byte{[]byte(t.prefix + key)}}, Filter: filter}
	for _, res := range t.replies(req) {
		for _, chunk := range res.Chunks {
			if chunk.GetResetRow() {
				families = nil
			}
			if chunk.FamilyName != nil {
				families = append(families, chunk.FamilyName.Value)
			}
		}
	}
	return slices.Compact(families)
}

func familyOrder(t *trial) {
	t.writeFamilies("forward", []string{metaFamily, dataFamily, otherFamily})
	t.writeFamilies("backward", []string{otherFamily, dataFamily, metaFamily})
	order := t.familiesOf("forward", nil)
	if len(order) != 3 {
		t.failf("a row with three families came as %q", order)
		return
	}
	offset := &pb.RowFilter{Filter: &pb.RowFilter_CellsPerRowOffsetFilter{CellsPerRowOffsetFilter: 1}}
	for round := range 2 * rounds {
		key := []string{"forward", "backward"}[round%2]
		if got := t.familiesOf(key, nil); !slices.Equal(got, order) {
			t.failf("families came as %q and then as %q", order, got)
		}
		if got := t.familiesOf(key, bt.FirstCell); !slices.Equal(got, order[:1]) {
			t.failf("families come as %q, but a limit of one cell kept %q", order, got)
		}
		if got := t.familiesOf(key, offset); !slices.Equal(got, order[1:]) {
			t.failf("families come as %q, but an offset of one cell kept %q", order, got)
		}
	}
}

// newFamilies adds families in an order that is not that of their names, either way round.
func newFamilies(t *trial) {
	added := []string{"n2", "n3", "n1"}
	for _, name := range added {
		t.must("adding a family", t.scratch.Admin.AddFamily(t.ctx, row.Family{Name: name}))
	}
	t.writeFamilies("row", []string{"n1", "n2", "n3", dataFamily})
	want := append([]string{dataFamily}, added...)
	if got := t.familiesOf("row", nil); !slices.Equal(got, want) {
		t.failf("families that were created as %q come as %q", want, got)
	}
}

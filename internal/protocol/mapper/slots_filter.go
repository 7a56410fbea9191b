package mapper

import (
	"maps"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// mostSurplus is how many slots a filter may pass for each that is wanted. Beyond that it is worth Bigtable's while
// to compile and match row keys.
const mostSurplus = 3

// SlotsFilter passes the meta family and at least the given families of the given slots.
func (m *Mapper) SlotsFilter(slots []layout.Slot, families []string) *pb.RowFilter {
	if !m.Layout.Shared() || len(slots) == 0 || len(families) > maxSpans {
		return m.Shape().FamiliesFilter(families)
	}
	columns := distinct(slots, func(s layout.Slot) string { return s.Column })
	listed := len(columns)*len(families) < maxSpans
	if len(columns) > 1 {
		rows := len(distinct(slots, func(s layout.Slot) string { return s.Row }))
		if rows > 1 && (!listed || rows*len(columns) > mostSurplus*len(slots)) {
			// Half the limit leaves room for families that are stored under longer names.
			if filter := exactly(slots, families); proto.Size(filter) <= eval.MaxFilterBytes/2 {
				return filter
			}
		}
	}
	ranges := []row.Range{hull(columns[0], columns[len(columns)-1])}
	if listed {
		ranges = bt.Points(columns)
	}
	filters := []*pb.RowFilter{anyMeta}
	size := 0
	for _, family := range families {
		for _, r := range ranges {
			filters = append(filters, bt.Columns(family, r))
			size += len(family) + len(r.Start) + len(r.End)
		}
	}
	if size > 2*maxSpanBytes {
		return m.Shape().FamiliesFilter(families)
	}
	return bt.Interleave(filters...)
}

func distinct(slots []layout.Slot, part func(layout.Slot) string) []string {
	parts := make([]string, len(slots))
	for i, slot := range slots {
		parts[i] = part(slot)
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// exactly passes each column only in the rows that it is wanted from.
func exactly(slots []layout.Slot, families []string) *pb.RowFilter {
	rowsOf := map[string][]string{}
	for _, slot := range slots {
		if slot.Row != "" { // a key without a slot
			rowsOf[slot.Column] = append(rowsOf[slot.Column], slot.Row)
		}
	}
	filters := []*pb.RowFilter{anyMeta}
	for _, column := range slices.Sorted(maps.Keys(rowsOf)) {
		inFamilies := make([]*pb.RowFilter, len(families))
		for i, family := range families {
			inFamilies[i] = bt.Column(family, column)
		}
		filters = append(filters, bt.Chain(bt.RowKeyIn(rowsOf[column]), bt.Interleave(inFamilies...)))
	}
	return bt.Interleave(filters...)
}

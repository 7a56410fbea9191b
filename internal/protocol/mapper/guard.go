package mapper

import (
	"fmt"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Guard makes a write to one target row conditional on the packed columns that it was worked out from.
//
// It compares what the columns hold, not how often they were written. A column that has come back to the same
// cells passes, and rightly: the write would have been worked out just the same.
//
// A predicate says only whether some cell matches. So it can ask that all of the columns are still absent, or that
// all are still there and the same, but not both at once. If only some are absent, each of those first gets a
// placeholder: an empty cell, which reads as nothing, at timestamp zero, below any packed cell.
type Guard struct {
	slots           []guardedSlot
	present, absent int
}

type guardedSlot struct {
	column   string
	families []string
	stored   []row.Cell
}

// newest returns the newest packed cell that the slot was seen to have in a family, or nil.
func (s *guardedSlot) newest(family string) *row.Cell {
	for i := range s.stored {
		if s.stored[i].Family == family {
			return &s.stored[i]
		}
	}
	return nil
}

// Add guards some families of a slot, which was seen to hold stored. Each slot is added once.
func (g *Guard) Add(slot layout.Slot, families []string, stored []row.Cell) {
	if len(families) == 0 {
		return
	}
	s := guardedSlot{column: slot.Column, families: families, stored: stored}
	for _, family := range families {
		if s.newest(family) == nil {
			g.absent++
		} else {
			g.present++
		}
	}
	g.slots = append(g.slots, s)
}

// Empty reports whether there is no column to guard.
func (g *Guard) Empty() bool { return len(g.slots) == 0 }

// AllAbsent reports whether none of the columns had a cell. [Guard.Appeared] is then the condition, and otherwise
// [Guard.Unchanged].
func (g *Guard) AllAbsent() bool { return g.present == 0 }

// Appeared is a predicate that matches once any of the columns has a cell. data is all that was read of the
// row, with [Mapper.SlotsFilter].
func (g *Guard) Appeared(data []row.Cell) *pb.RowFilter {
	// So many slots were read as one range. If that was empty, it makes a short predicate.
	if len(g.slots) >= maxSpans && len(data) == 0 {
		return g.between()
	}
	return g.each(func(*row.Cell) *pb.RowFilter { return nil })
}

// Unchanged is a predicate that matches while every column is as it was seen, given its placeholder. Each column
// yields one cell at most, so it counts them, in whatever order the families come.
func (g *Guard) Unchanged() *pb.RowFilter {
	same := g.each(func(seen *row.Cell) *pb.RowFilter { return bt.Chain(bt.Latest, sameValue(seen)) })
	columns := g.present + g.absent
	if columns == 1 {
		return same
	}
	last := &pb.RowFilter_CellsPerRowOffsetFilter{CellsPerRowOffsetFilter: int32(columns - 1)}
	return bt.Chain(same, &pb.RowFilter{Filter: last})
}

// Placeholders returns the mutations that must go before [Guard.Unchanged]. They need no condition, as they change
// nothing that anyone reads.
func (g *Guard) Placeholders() (muts []*pb.Mutation) {
	for _, s := range g.slots {
		for _, family := range s.families {
			if s.newest(family) == nil {
				muts = append(muts, bt.Set(family, []byte(s.column), 0, nil))
			}
		}
	}
	return muts
}

// Cleanup returns the mutations with which the write begins. They remove the placeholders, and any that an earlier
// attempt left.
func (g *Guard) Cleanup() (muts []*pb.Mutation) {
	for _, s := range g.slots {
		for _, family := range s.families {
			if seen := s.newest(family); seen == nil || len(seen.Value) == 0 {
				muts = append(muts, bt.DeleteColumn(family, []byte(s.column), 0, 0))
			}
		}
	}
	return muts
}

// longColumns is the size past which a slot's qualifier is given once, and not for each family.
const longColumns = 512

// each pools what a test passes of each column.
func (g *Guard) each(test func(seen *row.Cell) *pb.RowFilter) *pb.RowFilter {
	var parts []*pb.RowFilter
	for _, s := range g.slots {
		long := len(s.column)*len(s.families) > longColumns
		columns := row.Point(s.column)
		if long {
			columns = row.Range{}
		}
		var tests []*pb.RowFilter
		for _, family := range s.families {
			tests = append(tests, bt.Chain(bt.Columns(family, columns), test(s.newest(family))))
		}
		if long {
			tests = []*pb.RowFilter{bt.Chain(qualifierIs(s.column), bt.Interleave(tests...))}
		}
		parts = append(parts, tests...)
	}
	if len(g.slots) >= maxSpans { // or each test would pass over all of a large entity
		return bt.Chain(g.between(), bt.Interleave(parts...))
	}
	return bt.Interleave(parts...)
}

// between passes every column from the first of the slots to the last, in the families of any.
func (g *Guard) between() *pb.RowFilter {
	first := g.slots[0].column
	last := first
	var families []string
	for _, s := range g.slots {
		first = min(first, s.column)
		last = max(last, s.column)
		for _, family := range s.families {
			families = with(families, family)
		}
	}
	parts := make([]*pb.RowFilter, len(families))
	for i, family := range families {
		parts[i] = bt.Columns(family, hull(first, last))
	}
	return bt.Interleave(parts...)
}

// sameValue passes a packed cell that stands for the same cells as seen, or with nil, a placeholder.
func sameValue(seen *row.Cell) *pb.RowFilter {
	values := row.Point("")
	if seen != nil && len(seen.Value) > 0 {
		values = row.Prefix(string(layout.PackedPrefix(seen.Value)))
	}
	r := &pb.ValueRange{}
	if values.Start != "" {
		r.StartValue = &pb.ValueRange_StartValueClosed{StartValueClosed: []byte(values.Start)}
	}
	if values.End != "" {
		r.EndValue = &pb.ValueRange_EndValueOpen{EndValueOpen: []byte(values.End)}
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_ValueRangeFilter{ValueRangeFilter: r}}
}

func qualifierIs(qualifier string) *pb.RowFilter {
	var pattern []byte
	for _, b := range []byte(qualifier) {
		if slices.Contains(plainBytes, b) {
			pattern = append(pattern, b)
		} else {
			pattern = fmt.Appendf(pattern, `\x%02x`, b)
		}
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_ColumnQualifierRegexFilter{ColumnQualifierRegexFilter: pattern}}
}

// plainBytes stand for themselves in a regex.
var plainBytes = []byte("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_")

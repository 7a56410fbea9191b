package mapper

import (
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/row"
)

// Where Bigtable cannot see the cells, the target's side hides a cell as soon as its rule collects it,
// while the source keeps it for days. From switch-read on, what is asked of the source must hide it as
// well, or a cell that has gone would come back.

// Live returns those of cells that the application may see under the GC rules.
func (m *Mapper) Live(cells []row.Cell) []row.Cell {
	shape := m.Shape()
	if !shape.Collects {
		return cells
	}
	return eval.Collect(nil, cells, shape.Kept, m.Config.Now())
}

// Hides reports whether the target leaves out any cells that the source returns.
func (m *Mapper) Hides() bool { return m.Rules.HasCellRules() || m.Shape().Collects }

// Visible returns the cells of a source row that the target would return.
func (m *Mapper) Visible(source row.Row) []row.Cell {
	return m.Of(source.Key).Live(m.Rules.Keep(nil, source))
}

// OnVisible returns a predicate for the source that sees only what [Mapper.Visible] leaves, as far as
// Bigtable's limits on a filter allow.
func (m *Mapper) OnVisible(predicate *pb.RowFilter) *pb.RowFilter {
	shape := m.Shape()
	if shape.Collects {
		visible := bt.Chain(shape.Keep, liveFilter(shape.Kept, m.Config.Now()))
		if m.Nests(predicate, 1, visible) {
			return bt.Chain(visible, predicate)
		}
	}
	if shape.Keep != nil && m.Nests(predicate, 1, shape.Keep) {
		return bt.Chain(shape.Keep, predicate)
	}
	return predicate
}

// liveFilter passes, once each, the cells that a schema's rules keep.
func liveFilter(schema row.Schema, now time.Time) *pb.RowFilter {
	var ruled []string
	var parts []*pb.RowFilter
	for _, f := range schema.Families {
		if f.GC.IsZero() {
			continue
		}
		ruled = append(ruled, f.Name)
		for _, band := range eval.Bands(f.GC, now) {
			var newest *pb.RowFilter
			if band.Versions > 0 {
				limit := &pb.RowFilter_CellsPerColumnLimitFilter{CellsPerColumnLimitFilter: int32(band.Versions)}
				newest = &pb.RowFilter{Filter: limit}
			}
			parts = append(parts, bt.Chain(bt.Columns(f.Name, row.Range{}), newest, bt.Times(band.Start, band.End)))
		}
	}
	return bt.Interleave(append(parts, exclude.AllBut(ruled...))...)
}

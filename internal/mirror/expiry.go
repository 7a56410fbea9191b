package mirror

import (
	"context"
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

// live returns those of cells that the application may see under the GC rules.
func (m *Mirror) live(cells []row.Cell) []row.Cell {
	shape := m.Shape()
	if !shape.collects {
		return cells
	}
	return eval.Collect(nil, cells, shape.Kept, m.Config.Now())
}

// Hides reports whether the target leaves out any cells that the source returns.
func (m *Mirror) Hides() bool { return m.Rules.HasCellRules() || m.Shape().collects }

// Visible returns the cells of a source row that the target would return.
func (m *Mirror) Visible(source row.Row) []row.Cell { return m.live(m.Rules.Keep(nil, source)) }

// OnVisible returns a predicate for the source that sees only what [Mirror.Visible] leaves, as far as
// Bigtable's limits on a filter allow.
func (m *Mirror) OnVisible(predicate *pb.RowFilter) *pb.RowFilter {
	shape := m.Shape()
	if shape.collects {
		visible := bt.Chain(shape.Keep, liveFilter(shape.Kept, m.Config.Now()))
		if Nests(predicate, 1, visible) {
			return bt.Chain(visible, predicate)
		}
	}
	if shape.Keep != nil && Nests(predicate, 1, shape.Keep) {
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

// CollectFor collects, in the source, each column that a read-modify-write names and in which every cell
// is past its age, as Bigtable itself may at any moment. The write takes no filter, and would build on
// such a cell. A request that lands late is harmless, as it can only delete cells that are as old.
func (m *Mirror) CollectFor(ctx context.Context, w *bt.Write) error {
	shape := m.Shape()
	if !shape.collects {
		return nil
	}
	for _, rule := range w.Rules {
		family := shape.Kept.Family(rule.GetFamilyName())
		if family == nil {
			continue
		}
		oldest := eval.Bands(family.GC, m.Config.Now())[0].Start
		if oldest == 0 {
			continue
		}
		column := rule.GetColumnQualifier()
		res := m.Source.Apply(ctx, bt.Write{
			Kind: bt.Conditional, Key: w.Key,
			Predicate: bt.Chain(bt.Column(family.Name, string(column)), bt.Times(oldest, 0)),
			Else:      []*pb.Mutation{bt.DeleteColumn(family.Name, column, 0, oldest)},
		})
		if res.Err != nil {
			return res.Err
		}
	}
	return nil
}

// unsureOfRules reports whether a rule may have been relaxed without this member hearing of it. It then
// still hides what has expired, but removes nothing.
func (m *Mirror) unsureOfRules() bool { return m.Member.View().Lapsed(time.Now()) }

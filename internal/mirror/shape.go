package mirror

import (
	"fmt"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// Shape is what follows from the source's schema. It never changes once made.
type Shape struct {
	// Source is the source's schema, and Kept the same without the excluded families.
	Source, Kept row.Schema
	// Target holds the target's data families.
	Target row.Schema
	// Keep is the exclusions of cells as a filter, or nil.
	Keep *pb.RowFilter

	// Order lists the source's families as it returns them, or is nil if that is by name.
	Order []string

	// misordered means that a target which holds the same families returns them in another order.
	misordered  bool
	newFamilies []string
	// dropped lists the families whose cells are hidden in the target, and data passes all others.
	dropped []string
	data    *pb.RowFilter
	// collects means that GC rules are applied here, as Bigtable cannot see the cells.
	collects   bool
	aggregates bool
}

// Shape returns the schemas as the log last gave them.
func (m *Mirror) Shape() *Shape { return m.shape.Load() }

// NewShape derives the shape for a source of that schema.
func (m *Mirror) NewShape(source row.Schema) (_ *Shape, err error) {
	s := &Shape{Source: source, Kept: m.Rules.Schema(source), Keep: m.Rules.Filter(), data: notMeta}
	if s.Target, err = m.Layout.Schema(s.Kept); err != nil {
		return nil, err
	}
	if source.Family(MetaFamily) != nil || s.Target.Family(MetaFamily) != nil {
		return nil, fmt.Errorf("the family name %q is reserved for the migration's own use", MetaFamily)
	}
	s.aggregates = slices.ContainsFunc(s.Target.Families, func(f row.Family) bool { return f.Aggregate })
	s.collects = !m.Layout.Native() && slices.ContainsFunc(s.Kept.Families, func(f row.Family) bool { return !f.GC.IsZero() })
	return s, nil
}

// Assume takes the source to have this schema, in place of [Mirror.Load], so that rows can be
// encoded before the migration has a log.
func (m *Mirror) Assume(source row.Schema) error {
	return m.setFamilies(log.Families{Schema: source})
}

// follow takes on the families that the log gives.
func (m *Mirror) follow(state *log.State) error {
	families := state.Families
	if state.Finished() && m.Layout.Native() { // the target's families are now its owner's affair
		families.Dropped = nil
	}
	return m.setFamilies(families)
}

func (m *Mirror) setFamilies(families log.Families) error {
	shape, err := m.NewShape(families.Schema)
	if err != nil {
		return err
	}
	shape.newFamilies = families.NewFamilies
	shape.dropped = families.Dropped
	shape.misordered = m.Layout.Native() && families.Order.TargetDiffers()
	if order := families.Order.Families(); !slices.IsSorted(order) {
		shape.Order = order
	}
	shape.data = exclude.AllBut(append([]string{MetaFamily}, families.Dropped...)...)
	m.shape.Store(shape)
	return nil
}

// Knows reports whether cells of a source family can be copied.
func (s *Shape) Knows(family string) bool {
	return s.Kept.Family(family) != nil && !slices.Contains(s.newFamilies, family)
}

// hides reports whether the application must not reach a family of the target.
func (s *Shape) hides(family string) bool {
	return family == MetaFamily || slices.Contains(s.dropped, family)
}

// withoutDropped removes the cells of dropped families, in place.
func (s *Shape) withoutDropped(cells []row.Cell) []row.Cell {
	if len(s.dropped) == 0 {
		return cells
	}
	return slices.DeleteFunc(cells, func(c row.Cell) bool { return s.hides(c.Family) })
}

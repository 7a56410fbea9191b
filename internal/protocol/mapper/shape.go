// Package mapper turns source rows into what the target stores, and back. It knows the layout, the
// exclusions and the source's families, and does no I/O.
package mapper

import (
	"fmt"
	"slices"
	"sync/atomic"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Mapper maps the rows of one migration. It is safe for concurrent use.
type Mapper struct {
	Config config.Config
	// Layout is at the version that a new migration gets. Cells are stored by the table's own: see [Mapper.Adopt].
	Layout  *layout.Mapping
	Rules   *exclude.Rules
	Tenants *tenants.Resolver
	// Names is nil unless families are renamed. The target's connection sees to that, so rows here have the old names.
	Names *rename.Families

	parts   []*Mapper // see by_shape.go
	adopted atomic.Pointer[layout.Mapping]
	shape   atomic.Pointer[Shape]
}

// New returns the mapper of cfg, which must be resolved. It knows no family until it follows a log.
func New(cfg config.Config) (_ *Mapper, err error) {
	m := &Mapper{Config: cfg, Names: cfg.Rename.Map()}
	mapping, err := cfg.Mapping()
	if err != nil {
		return nil, err
	}
	m.use(mapping)
	if m.Rules, err = exclude.New(cfg.Exclude.Spec()); err != nil {
		return nil, err
	}
	if m.Tenants, err = tenants.ResolverOf(cfg); err != nil {
		return nil, err
	}
	m.makeParts()
	return m, nil
}

func (m *Mapper) use(mapping *layout.Mapping) {
	m.Layout = mapping
	m.adopted.Store(mapping)
	m.shape.Store(&Shape{Data: meta.Data, codec: mapping})
}

// Adopt makes the shapes that follow use the version of the layout that a log or a marker gives. If that names
// another layout, or a version that this program lacks, they use that of a new migration.
func (m *Mapper) Adopt(fingerprint string, version int) {
	mapping := m.Layout
	if fingerprint == mapping.Fingerprint() {
		mapping = mapping.AtVersion(version)
	}
	m.adopted.Store(mapping)
}

// Version returns the version of the layout that was last adopted.
func (m *Mapper) Version() int { return m.adopted.Load().Version() }

// Shape is what follows from the source's schema. It never changes once made.
type Shape struct {
	// Source is the source's schema, and Kept the same without the excluded families.
	Source, Kept row.Schema
	// Target holds the target's data families.
	Target   row.Schema
	families []string // their names
	// ByFamily means that each family of a source row is packed on its own, in the target's family of that name.
	ByFamily bool
	codec    *layout.Mapping
	// Keep is the exclusions of cells as a filter, or nil.
	Keep *pb.RowFilter

	// Order lists the source's families as it returns them, or is nil if that is by name.
	Order []string

	// Misordered means that a target which holds the same families returns them in another order.
	Misordered  bool
	newFamilies []string
	// dropped lists the families whose cells are hidden in the target, and Data passes all others.
	dropped []string
	Data    *pb.RowFilter
	// finished means that a dropped family may be added again, with cells that look like its old ones.
	finished bool
	// Collects means that GC rules are applied here, as Bigtable cannot see the cells.
	Collects   bool
	aggregates bool
	// othersAggregates lists the aggregate families that only other parts of the layout have.
	othersAggregates []string
}

// Shape returns the schemas as the log last gave them.
func (m *Mapper) Shape() *Shape { return m.shape.Load() }

// NewShape derives the shape for a source of that schema.
func (m *Mapper) NewShape(source row.Schema) (_ *Shape, err error) {
	s := &Shape{Source: source, Kept: m.Rules.Schema(source), Keep: m.Rules.Filter(), Data: meta.Data}
	s.codec = m.adopted.Load().ForSchema(s.Kept)
	s.ByFamily = s.codec.ByFamily()
	if s.Target, err = s.codec.Schema(s.Kept); err != nil {
		return nil, err
	}
	for _, f := range s.Target.Families {
		if by, displaced := m.Names.Displaced(f.Name); displaced {
			return nil, fmt.Errorf("family %s is renamed to %s, but the source has a family of that name too, and they "+
				"cannot be merged: rename or exclude that one as well, or drop it", by, f.Name)
		}
		s.families = append(s.families, f.Name)
	}
	if source.Family(meta.Family) != nil || s.Target.Family(meta.Family) != nil {
		return nil, fmt.Errorf("the family name %q is reserved for the migration's own use", meta.Family)
	}
	s.aggregates = slices.ContainsFunc(s.Target.Families, func(f row.Family) bool { return f.Aggregate })
	if len(m.Config.Shapes) > 0 {
		s.othersAggregates = aggregatesLacking(s.Kept, s.Target)
	}
	s.Collects = !m.Layout.Native() && slices.ContainsFunc(s.Kept.Families, func(f row.Family) bool {
		return !f.GC.IsZero()
	})
	return s, nil
}

// Assume takes the source to have this schema, in place of [Mapper.Follow], so that rows can be
// encoded before the migration has a log.
func (m *Mapper) Assume(source row.Schema) error {
	return m.setFamilies(log.Families{Schema: source}, false)
}

// Follow takes on the families and the version of the layout that the log gives.
func (m *Mapper) Follow(state *log.State) error {
	m.Adopt(state.Identity.Layout, state.LayoutVersion)
	families := state.Families
	if state.Finished() && m.Layout.Native() { // the target's families are now its owner's affair
		families.Dropped = nil
	}
	return m.setFamilies(families, state.Finished())
}

func (m *Mapper) setFamilies(families log.Families, finished bool) error {
	shape, err := m.NewShape(families.Schema)
	if err != nil {
		return err
	}
	for _, part := range m.parts {
		if err := part.setFamilies(families, finished); err != nil {
			return err
		}
	}
	shape.newFamilies = families.NewFamilies
	shape.dropped = families.Dropped
	shape.finished = finished
	shape.Misordered = m.Layout.Native() && families.Order.TargetDiffers()
	if order := families.Order.Families(); !slices.IsSorted(order) {
		shape.Order = order
	}
	shape.Data = exclude.AllBut(append([]string{meta.Family}, families.Dropped...)...)
	m.shape.Store(shape)
	return nil
}

// Knows reports whether cells of a source family can be copied.
func (s *Shape) Knows(family string) bool {
	return s.Kept.Family(family) != nil && !slices.Contains(s.newFamilies, family)
}

// Hides reports whether the application must not reach a family of the target.
func (s *Shape) Hides(family string) bool {
	return family == meta.Family || slices.Contains(s.dropped, family)
}

// withoutDropped removes the cells of dropped families, in place.
func (s *Shape) withoutDropped(cells []row.Cell) []row.Cell {
	if len(s.dropped) == 0 {
		return cells
	}
	return slices.DeleteFunc(cells, func(c row.Cell) bool { return s.Hides(c.Family) })
}

// Shown returns cells without those of dropped families. It does not change them.
func (s *Shape) Shown(cells []row.Cell) []row.Cell {
	if len(s.dropped) == 0 {
		return cells
	}
	return s.withoutDropped(slices.Clone(cells))
}

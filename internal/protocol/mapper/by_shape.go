package mapper

import (
	"fmt"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// A table with several shapes of key has a mapper for each part of its layout. A target row belongs to one part, and
// the protocol is about single rows, so each part follows it as if it had the table to itself. The table's own
// mapper answers for its families as a whole. Its methods that are given a key or a slot ask the row's part.

func (m *Mapper) makeParts() {
	if len(m.Config.Shapes) == 0 {
		return
	}
	for _, mapping := range m.Layout.Parts() {
		part := &Mapper{Config: m.Config, Rules: m.Rules, Tenants: m.Tenants, Names: m.Names}
		part.use(mapping)
		m.parts = append(m.parts, part)
	}
}

// Parts returns the mappers of [layout.Mapping.Parts], or none if the table has one shape. The caller must not
// change the list.
func (m *Mapper) Parts() []*Mapper { return m.parts }

// Of returns the mapper of a source key's part. It is m if the table has one shape, or the key none.
func (m *Mapper) Of(key string) *Mapper { return m.part(m.Layout.PartOf(key)) }

// At is [Mapper.Of] for a slot.
func (m *Mapper) At(slot layout.Slot) *Mapper { return m.part(m.Layout.PartOfRow(slot.Row)) }

func (m *Mapper) part(i int) *Mapper {
	if m.parts == nil || i < 0 {
		return m
	}
	return m.parts[i]
}

// refuseAggregates returns an error if a row has a cell in an aggregate family that only other parts can store.
func (s *Shape) refuseAggregates(r row.Row) error {
	for _, family := range s.othersAggregates {
		for i := range r.Cells {
			if r.Cells[i].Family == family {
				return bt.Refusal(fmt.Errorf("row %q has a cell in the aggregate family %q, "+
					"and only a shape whose layout is copy can carry those", r.Key, family))
			}
		}
	}
	return nil
}

// aggregatesLacking lists the aggregate families of source that target does not have.
func aggregatesLacking(source, target row.Schema) (names []string) {
	for _, f := range source.Families {
		if f.Aggregate && target.Family(f.Name) == nil {
			names = append(names, f.Name)
		}
	}
	return names
}

package layout

import (
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/row"
)

// Parts returns a mapping for each way in which a table of several shapes stores rows, and otherwise m alone. A part
// has a place only for the keys of its own shapes, and no two have a target row in common.
func (m *Mapping) Parts() []*Mapping {
	if m.shapes == nil {
		return []*Mapping{m}
	}
	return slices.Clone(m.shapes.parts)
}

// PartOf returns which of [Mapping.Parts] stores a source key, or -1 for a key of none of several shapes.
func (m *Mapping) PartOf(key string) int {
	if m.shapes == nil {
		return 0
	}
	return m.shapes.partOf(m.shapes.shapeOf(key))
}

// PartOfRow is [Mapping.PartOf] for a target key.
func (m *Mapping) PartOfRow(targetRow string) int {
	if m.shapes == nil {
		return 0
	}
	return m.shapes.partOf(m.shapes.shapeOfRow(targetRow))
}

// Of returns the part that stores a source key, or m if there is none.
func (m *Mapping) Of(key string) *Mapping {
	if i := m.PartOf(key); m.shapes != nil && i >= 0 {
		return m.shapes.parts[i]
	}
	return m
}

// AnyNative reports whether any of the parts is [Mapping.Native].
func (m *Mapping) AnyNative() bool { return slices.ContainsFunc(m.Parts(), (*Mapping).Native) }

func (s *shapeSet) partOf(shape int) int {
	if shape < 0 {
		return -1
	}
	return s.shapes[shape].part
}

// partLayout is a shape's layout, kept to the rows that are its own.
type partLayout struct {
	Layout
	set   *shapeSet
	part  int
	alone *Mapping
}

var errOtherPart = errors.New("the row has another shape")

func (p partLayout) Locate(key string) (Slot, error) {
	i := p.set.shapeOf(key)
	if i >= 0 && p.set.partOf(i) != p.part {
		return Slot{}, errOtherPart
	}
	return p.set.locate(i, key)
}

func (p partLayout) Source(slot Slot) (string, error) {
	i := p.set.shapeOfRow(slot.Row)
	if p.set.partOf(i) != p.part {
		return "", errOtherPart
	}
	return p.set.source(i, slot)
}

// Cover leaves out the shapes that r can hold no key of, so that only a shape in r can make it unordered.
func (p partLayout) Cover(r row.Range) (all []row.Range, err error) {
	for i, s := range p.set.shapes {
		own := r.Intersect(row.Prefix(p.set.sources[i].Lead()))
		if s.part != p.part || own.Empty() || !p.set.sources.MayStart(i, own.CommonPrefix()) {
			continue
		}
		cover, err := s.mapping.Cover(own)
		if err != nil {
			return nil, err
		}
		all = append(all, cover...)
	}
	if p.alone.Identity() {
		return row.Merge(all), nil
	}
	return all, nil
}

// Schema leaves aggregate families to the shapes that are copied.
//
// Pack shares the source's families with those, and so must live under the source's own rules. It can, as it is never
// told of them (see [Mapping.ForSchema]): a packed column then has one version, stamped no earlier than any cell
// inside. A rule that collects the newest version at that age has collected all those cells as well.
func (p partLayout) Schema(source row.Schema) (row.Schema, error) {
	if !p.alone.Native() {
		source.Families = slices.DeleteFunc(slices.Clone(source.Families), func(f row.Family) bool { return f.Aggregate })
	}
	if p.alone.Builtin() {
		return copyLayout{}.Schema(source)
	}
	target, err := p.Layout.Schema(source)
	if err != nil {
		return row.Schema{}, fmt.Errorf("one of the shapes: %w", err)
	}
	return target, nil
}

package layout

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/row"
)

// shapeSet is the layout of a table with several shapes of key. A source key has one shape, and so has a target key.
// Each row is therefore stored, read and written just as in a table that had its shape alone.
type shapeSet struct {
	sources keys.Shapes
	shapes  []shape
	parts   []*Mapping
}

type shape struct {
	mapping *Mapping // as if it were alone
	image   keys.Image
	part    int
}

// NewShapes builds the layout of a table with several shapes of key. A row has the first shape whose source key it
// fits. It refuses shapes whose target keys cannot be told apart.
func NewShapes(specs []Spec) (_ *Mapping, err error) {
	texts := make([]string, len(specs))
	for i, spec := range specs {
		texts[i] = spec.SourceKey
	}
	set := &shapeSet{}
	if set.sources, err = keys.ParseShapes(texts); err != nil {
		return nil, err
	}
	for i, spec := range specs {
		if err := set.add(spec); err != nil {
			return nil, fmt.Errorf("shape %s: %w", set.sources[i], err)
		}
	}
	whole := &Mapping{layout: set, shapes: set, version: 1, native: true, sameKeys: true, byFamily: true}
	fingerprints := make([]string, len(specs))
	for i, s := range set.shapes {
		whole.native = whole.native && s.mapping.native
		whole.sameKeys = whole.sameKeys && s.mapping.sameKeys
		whole.byFamily = whole.byFamily && s.mapping.Builtin()
		fingerprints[i] = fmt.Sprintf("%s version %d", s.mapping.fingerprint, s.mapping.version)
	}
	whole.byFamily = whole.byFamily && !whole.native
	whole.fingerprint = "shapes: " + strings.Join(fingerprints, "; ")
	return whole, nil
}

// add builds the next shape.
func (s *shapeSet) add(spec Spec) error {
	next := shape{}
	i := len(s.shapes)
	mapping, err := build(spec, func(_, targetKey string) (*keyMap, error) {
		target, err := keys.Parse(targetKey)
		if err != nil {
			return nil, fmt.Errorf("target %w", err)
		}
		next.image = s.sources.Image(i, target)
		return mapKeys(s.sources[i], next.image.Target)
	})
	if err != nil {
		return err
	}
	next.mapping = mapping.Newest()
	if spec.Kind == kindPack && next.mapping.version != packV2 {
		return fmt.Errorf("among shapes, pack has only version %d", packV2)
	}
	for j, other := range s.shapes {
		if err := next.image.CheckApart(other.image); err != nil {
			return fmt.Errorf("its target keys cannot be told from those of shape %s: %w; "+
				"start each target key with text of its own", s.sources[j], err)
		}
	}
	next.part = s.partFor(next.mapping)
	s.shapes = append(s.shapes, next)
	return nil
}

// partFor returns the part for a new shape. Shapes that change nothing share one, as they are in order together.
func (s *shapeSet) partFor(m *Mapping) int {
	if i := slices.IndexFunc(s.parts, (*Mapping).Identity); i >= 0 && m.Identity() {
		return i
	}
	part := *m
	part.layout = partLayout{Layout: m.layout, set: s, part: len(s.parts), alone: m}
	part.anyPack = nil
	part.byFamily = m.ByFamily()
	s.parts = append(s.parts, &part)
	return len(s.parts) - 1
}

func (s *shapeSet) shapeOf(key string) int {
	var v keys.Values
	return s.sources.Split(key, &v)
}

func (s *shapeSet) shapeOfRow(targetRow string) int {
	return slices.IndexFunc(s.shapes, func(one shape) bool { return one.image.Has(targetRow) })
}

func (s *shapeSet) errNoShape(key string) error {
	return fmt.Errorf("key %q does not fit %s", key, s.sources)
}

func (s *shapeSet) Locate(key string) (Slot, error) { return s.locate(s.shapeOf(key), key) }

func (s *shapeSet) locate(i int, key string) (Slot, error) {
	if i < 0 {
		return Slot{}, s.errNoShape(key)
	}
	own := &s.shapes[i]
	slot, err := own.mapping.Locate(key)
	if err == nil && !own.mapping.Builtin() && !own.image.Has(slot.Row) {
		return Slot{}, fmt.Errorf("key %q is placed in row %q; among shapes a layout must keep to its target key, %s",
			key, slot.Row, own.image.Target)
	}
	return slot, err
}

func (s *shapeSet) Source(slot Slot) (string, error) { return s.source(s.shapeOfRow(slot.Row), slot) }

func (s *shapeSet) source(i int, slot Slot) (string, error) {
	if i < 0 {
		return "", fmt.Errorf("target key %q belongs to no shape", slot.Row)
	}
	key, err := s.shapes[i].mapping.Source(slot)
	if err == nil && s.shapeOf(key) != i {
		return "", fmt.Errorf("target row %q reads as key %q, which has another shape", slot.Row, key)
	}
	return key, err
}

func (s *shapeSet) Shared() bool { return slices.ContainsFunc(s.parts, (*Mapping).Shared) }

// Cover returns ranges that hold the rows of r, but not in order: for that, each part is read on its own.
func (s *shapeSet) Cover(r row.Range) (all []row.Range, err error) {
	for _, part := range s.parts {
		cover, err := part.Cover(r)
		if err != nil {
			return nil, err
		}
		all = append(all, cover...)
	}
	return row.Merge(all), nil
}

// Schema pools the families of the parts. Those that have one of the same name must agree on it.
func (s *shapeSet) Schema(source row.Schema) (target row.Schema, err error) {
	if !slices.ContainsFunc(s.parts, (*Mapping).Native) {
		if err := refuseAggregates(source); err != nil {
			return row.Schema{}, err
		}
	}
	for _, part := range s.parts {
		own, err := part.Schema(source)
		if err != nil {
			return row.Schema{}, err
		}
		target.Micros = target.Micros || own.Micros
		for _, f := range own.Families {
			switch other := target.Family(f.Name); {
			case other == nil:
				target.Families = append(target.Families, f)
			case !reflect.DeepEqual(*other, f):
				return row.Schema{}, fmt.Errorf("two shapes want the target's family %q with different rules or types; "+
					"have a layout of your own use a family of another name", f.Name)
			}
		}
	}
	slices.SortFunc(target.Families, func(a, b row.Family) int { return cmp.Compare(a.Name, b.Name) })
	return target, nil
}

func (s *shapeSet) Encode(dst []row.Cell, slot Slot, source row.Row) ([]row.Cell, error) {
	i := s.shapeOf(source.Key)
	if i < 0 {
		return dst, s.errNoShape(source.Key)
	}
	return s.parts[s.shapes[i].part].Encode(dst, slot, source)
}

func (s *shapeSet) Decode(dst []row.Cell, key string, stored []row.Cell) ([]row.Cell, error) {
	i := s.shapeOf(key)
	if i < 0 {
		return dst, s.errNoShape(key)
	}
	return s.parts[s.shapes[i].part].Decode(dst, key, stored)
}

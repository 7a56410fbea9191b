package layout

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/row"
)

// guard stands between a registered layout and its host: a bug in the layout must fail a request,
// not crash the process or overwrite another row.
type guard struct {
	name    string
	inner   Layout
	equaler Equaler // nil if the layout has none
	shared  bool
}

func newGuard(f Factory, spec Spec, k Keys) (g *guard, err error) {
	defer func() {
		if p := recover(); p != nil {
			g = nil
			err = fmt.Errorf("factory: %w: %v", ErrPanic, p)
		}
	}()
	inner, err := f(spec, k)
	if err != nil {
		return nil, err
	}
	if inner == nil {
		return nil, errors.New("the factory returned no layout")
	}
	equaler, _ := inner.(Equaler)
	return &guard{name: spec.Kind, inner: inner, equaler: equaler, shared: inner.Shared()}, nil
}

// finish is deferred. It turns a panic into an error, and says where an error came from.
func (g *guard) finish(method string, err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%w: %v", ErrPanic, p)
	}
	if *err != nil {
		*err = fmt.Errorf("layout %s: %s: %w", g.name, method, *err)
	}
}

func (g *guard) Shared() bool { return g.shared }

// own drops a column that means nothing, so that it cannot tell two keys in one row apart.
func (g *guard) own(slot Slot) Slot {
	if !g.shared {
		slot.Column = ""
	}
	return slot
}

func (g *guard) Locate(key string) (_ Slot, err error) {
	defer g.finish("Locate", &err)
	slot, err := g.inner.Locate(key)
	if err != nil {
		return Slot{}, err
	}
	slot = g.own(slot)
	if err := checkKeySize("target", len(slot.Row)); err != nil {
		return Slot{}, fmt.Errorf("key %q: %w", key, err)
	}
	back, err := g.inner.Source(slot)
	if err != nil {
		return Slot{}, fmt.Errorf("the slot of key %q does not read back: %w", key, err)
	}
	if back != key {
		return Slot{}, fmt.Errorf("keys %q and %q would share a slot", key, back)
	}
	return slot, nil
}

func (g *guard) Source(slot Slot) (_ string, err error) {
	defer g.finish("Source", &err)
	slot = g.own(slot)
	key, err := g.inner.Source(slot)
	if err != nil {
		return "", err
	}
	if err := checkKeySize("source", len(key)); err != nil {
		return "", err
	}
	back, err := g.inner.Locate(key)
	if err != nil {
		return "", err
	}
	if g.own(back) != slot {
		return "", fmt.Errorf("slot %q reads as key %q, which belongs in slot %q", slot, key, back)
	}
	return key, nil
}

func (g *guard) Cover(r row.Range) (_ []row.Range, err error) {
	defer g.finish("Cover", &err)
	ranges, err := g.inner.Cover(r)
	if err != nil {
		return nil, err
	}
	ranges = row.Clip(ranges, row.Range{})
	slices.SortFunc(ranges, func(a, b row.Range) int { return strings.Compare(a.Start, b.Start) })
	for i := 1; i < len(ranges); i++ {
		if ranges[i-1].Contains(ranges[i].Start) {
			return nil, fmt.Errorf("target ranges %q and %q overlap", ranges[i-1], ranges[i])
		}
	}
	return ranges, nil
}

func (g *guard) Schema(source row.Schema) (_ row.Schema, err error) {
	defer g.finish("Schema", &err)
	source.Families = slices.Clone(source.Families)
	target, err := g.inner.Schema(source)
	if err != nil {
		return row.Schema{}, err
	}
	target.Families = slices.SortedFunc(slices.Values(target.Families),
		func(a, b row.Family) int { return strings.Compare(a.Name, b.Name) })
	return target, nil
}

func (g *guard) Encode(dst []row.Cell, slot Slot, source row.Row) (out []row.Cell, err error) {
	defer g.finish("Encode", &err)
	out = dst
	cells, err := g.inner.Encode(dst[len(dst):], slot, source)
	if err != nil {
		return dst, err
	}
	if len(cells) == 0 {
		return dst, fmt.Errorf("no cells for row %q, which would delete it", source.Key)
	}
	for i := range cells {
		switch c := &cells[i]; {
		case g.shared && string(c.Qualifier) != slot.Column:
			return dst, fmt.Errorf("column %q is outside the slot of row %q, whose qualifier is %q",
				c.Qualifier, source.Key, slot.Column)
		case c.Timestamp < 0:
			return dst, fmt.Errorf("column %q of row %q has a negative timestamp", c.Qualifier, source.Key)
		}
	}
	return appendSorted(dst, cells)
}

func (g *guard) Decode(dst []row.Cell, key string, stored []row.Cell) (out []row.Cell, err error) {
	defer g.finish("Decode", &err)
	out = dst
	cells, err := g.inner.Decode(dst[len(dst):], key, stored)
	if err != nil {
		return dst, err
	}
	return appendSorted(dst, cells)
}

// appendSorted appends cells in the order in which Bigtable would return them. Of two cells with
// one column and timestamp Bigtable would keep only one, so that is an error.
func appendSorted(dst, cells []row.Cell) ([]row.Cell, error) {
	out := append(dst, cells...)
	cells = out[len(dst):]
	row.Sort(cells)
	for i := 1; i < len(cells); i++ {
		if c := cells[i]; row.Compare(cells[i-1], c) == 0 {
			return dst, fmt.Errorf("two cells in family %q, column %q at timestamp %d", c.Family, c.Qualifier, c.Timestamp)
		}
	}
	return out, nil
}

// equal counts a panic as a difference.
func (g *guard) equal(source, decoded row.Cell) (same bool) {
	defer func() { _ = recover() }()
	return row.Compare(source, decoded) == 0 &&
		(bytes.Equal(source.Value, decoded.Value) || g.equaler.Equal(source, decoded))
}

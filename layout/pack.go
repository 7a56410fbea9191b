package layout

import (
	"fmt"

	"github.com/btmigrate/btmigrate/row"
)

// PackFamily is the column family in which version 1 of the pack layout stores its cells.
const PackFamily = "p"

// packLayout is version 1 of pack. It stores each source row as one cell, at timestamp 0 so that a write
// replaces it.
type packLayout struct{ Keys }

func newPack(_ Spec, keys Keys) (Layout, error) { return packLayout{keys}, nil }

func (packLayout) Schema(source row.Schema) (row.Schema, error) {
	if err := refuseAggregates(source); err != nil {
		return row.Schema{}, err
	}
	return row.Schema{Families: []row.Family{{Name: PackFamily}}}, nil
}

func refuseAggregates(source row.Schema) error {
	var aggregates []string
	for _, f := range source.Families {
		if f.Aggregate {
			aggregates = append(aggregates, f.Name)
		}
	}
	if len(aggregates) > 0 {
		return fmt.Errorf("layout pack cannot carry the aggregate families %q, "+
			"because Bigtable cannot merge values inside a packed cell; use copy, or exclude them", aggregates)
	}
	return nil
}

func (packLayout) Encode(dst []row.Cell, slot Slot, source row.Row) ([]row.Cell, error) {
	p := packers.Get().(*packer)
	defer p.release()
	value, err := p.pack(source.Cells)
	if err != nil {
		return dst, fmt.Errorf("pack row %q: %w", source.Key, err)
	}
	// The qualifier and the value share the row's one allocation.
	n := len(slot.Column)
	b := append(append(make([]byte, 0, n+len(value)), slot.Column...), value...)
	return append(dst, row.Cell{Family: PackFamily, Qualifier: b[:n:n], Value: b[n:]}), nil
}

func (packLayout) Decode(dst []row.Cell, key string, stored []row.Cell) ([]row.Cell, error) {
	if len(stored) != 1 || stored[0].Family != PackFamily || stored[0].Timestamp != 0 {
		return dst, fmt.Errorf("unpack row %q: its slot must hold one cell, in family %s at timestamp 0, "+
			"but holds something else (%d cells)", key, PackFamily, len(stored))
	}
	out, err := unpack(dst, stored[0].Value)
	if err != nil {
		return dst, fmt.Errorf("unpack row %q: %w", key, err)
	}
	return out, nil
}

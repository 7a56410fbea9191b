package layout

import (
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/row"
)

// familyPack is version 2 of pack. It stores each family of a source row in one column of the target's family
// of that name, under a rule by which Bigtable removes what has expired: see pack_expiry.go.
type familyPack struct {
	Keys
	tiers map[string][]tier // by family; see [Mapping.ForSchema]
}

func (familyPack) Schema(source row.Schema) (target row.Schema, err error) {
	if err := refuseAggregates(source); err != nil {
		return row.Schema{}, err
	}
	for _, f := range source.Families {
		target.Families = append(target.Families, row.Family{Name: f.Name, GC: packedRule(tiersOf(f.GC))})
	}
	return target, nil
}

func (l familyPack) Encode(dst []row.Cell, slot Slot, source row.Row) (_ []row.Cell, err error) {
	p := packers.Get().(*packer)
	defer p.release()
	out := dst
	qualifier := []byte(slot.Column)
	for rest := sorted(source.Cells); len(rest) > 0; {
		family := rest[0].Family
		n := 1
		for n < len(rest) && rest[n].Family == family {
			n++
		}
		out, err = p.appendColumn(out, row.Cell{Family: family, Qualifier: qualifier}, divide(rest[:n], l.tiers[family]))
		if err != nil {
			return dst, fmt.Errorf("pack row %q: %w", source.Key, err)
		}
		rest = rest[n:]
	}
	return out, nil
}

// appendColumn appends a version of column for each group. It works from the last, as each stamp must be above
// the next, and each value names the next.
func (p *packer) appendColumn(dst []row.Cell, column row.Cell, groups [][]row.Cell) ([]row.Cell, error) {
	out := slices.Grow(dst, len(groups))[:len(dst)+len(groups)]
	var next []byte
	for i, group := range slices.Backward(groups) {
		column.Timestamp = max(column.Timestamp+millisecond, stampOf(group))
		column.Value = nil
		if len(group) > 0 {
			value, err := p.packFamily(group, next)
			if err != nil {
				return dst, err
			}
			column.Value = p.keep(value)
			next = column.Value
		}
		out[len(dst)+i] = column
	}
	return out, nil
}

func (l familyPack) Decode(dst []row.Cell, key string, stored []row.Cell) (_ []row.Cell, err error) {
	if len(stored) == 1 && len(stored[0].Value) > 0 && stored[0].Value[0] == packV1 {
		return packLayout{}.Decode(dst, key, stored) // for a caller that has not asked the table its version
	}
	out := dst
	for _, packed := range stored {
		if out, err = unpackCell(out, packed); err != nil {
			return dst, fmt.Errorf("unpack row %q, family %q: %w", key, packed.Family, err)
		}
	}
	row.Sort(out[len(dst):])
	return out, nil
}

// UnpackCell appends to dst the cells that a cell of a packed table holds, in either version of the format. A
// source row is the cells of all those with its qualifier.
func UnpackCell(dst []row.Cell, packed row.Cell) ([]row.Cell, error) {
	if len(packed.Value) > 0 && packed.Value[0] != packV2 {
		return Unpack(dst, packed.Value)
	}
	out, err := unpackCell(dst, packed)
	if err != nil {
		return dst, fmt.Errorf("unpack: %w", err)
	}
	return out, nil
}

func unpackCell(dst []row.Cell, packed row.Cell) ([]row.Cell, error) {
	if len(packed.Value) == 0 {
		return dst, nil
	}
	return unpackFamily(dst, packed.Family, packed.Value)
}

package layout

import (
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/row"
)

// copyLayout keeps cells as they are; only the key may change.
type copyLayout struct{ Keys }

func newCopy(spec Spec, keys Keys) (Layout, error) {
	if keys.Shared() {
		return nil, fmt.Errorf("target key %#q drops a field of source key %#q, so rows would overwrite each other; "+
			"keep every field, or use pack", spec.TargetKey, spec.SourceKey)
	}
	return copyLayout{keys}, nil
}

func (copyLayout) Schema(source row.Schema) (row.Schema, error) {
	source.Families = slices.Clone(source.Families)
	return source, nil
}

func (copyLayout) Encode(dst []row.Cell, _ Slot, source row.Row) ([]row.Cell, error) {
	return append(dst, source.Cells...), nil
}

func (copyLayout) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	out := append(dst, stored...)
	row.Sort(out[len(dst):])
	return out, nil
}

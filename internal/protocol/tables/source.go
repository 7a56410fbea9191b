package tables

import (
	"context"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// ReadSource returns each of keys as the source has it, in their order, with one request. The caller
// may keep the rows.
func (t *Tables) ReadSource(ctx context.Context, keys []string, read bt.Read) ([]row.Row, error) {
	rows, order := make([]row.Row, len(keys)), make([]int, len(keys))
	for i, key := range keys {
		rows[i].Key = key
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return strings.Compare(keys[a], keys[b]) })
	read.Ranges = bt.Points(keys)
	read.Reversed = false
	read.Keep = true
	read.Page = 0
	err := t.Source.Each(ctx, read, func(found row.Row) error {
		for ; len(order) > 0 && keys[order[0]] <= found.Key; order = order[1:] {
			if keys[order[0]] == found.Key {
				rows[order[0]].Cells = slices.Clone(found.Cells)
			}
		}
		return nil
	})
	return rows, err
}

package compare

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Sample returns source keys from across the rows of some tenants, as both tables have them. ranges hold
// those rows in the source, and wanted picks their tenants.
func (c *Comparer) Sample(ctx context.Context, ranges []row.Range, wanted func(tenant string) bool) ([]string, error) {
	ours := func(key string) bool {
		tenant, fits := c.mapper.Tenants.Of(key)
		return fits && wanted(tenant)
	}
	ranges = tables.Spread(ranges, tables.SampledPlaces)
	pickSource := func(r row.Row) (string, bool) { return r.Key, ours(r.Key) }
	inSource, err := c.tables.SampleKeys(ctx, c.tables.Source, ranges, tables.FirstDataCell, pickSource)
	if err != nil {
		return nil, err
	}
	covers, _ := c.mapper.Covers(ranges)
	pickTarget := func(r row.Row) (string, bool) {
		slot := layout.Slot{Row: r.Key}
		if c.mapper.Layout.Shared() {
			slot.Column = string(r.Cells[0].Qualifier)
		}
		key, err := c.mapper.Layout.Source(slot)
		return key, err == nil && ours(key)
	}
	inTarget, err := c.tables.SampleKeys(ctx, c.tables.Target, covers, tables.FirstDataCell, pickTarget)
	keys := append(inSource, inTarget...)
	slices.Sort(keys)
	return slices.Compact(keys), err
}

package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// A sample takes keys from both ends of each place: a tenant's range, cut at the table's split points.
const (
	sampledKeys   = 400 // from each table, unless there are more ends than that
	sampledPlaces = 1000
	sampledSplits = 32
	// keysPerEnd bounds how many keys are read at one end, in search of those that are wanted.
	keysPerEnd = 200
	samplers   = 16
)

// Spread returns at most n of items, evenly spaced.
func Spread[T any](items []T, n int) []T {
	if len(items) <= n {
		return items
	}
	picked := make([]T, n)
	for i := range picked {
		picked[i] = items[(i+1)*len(items)/(n+1)]
	}
	return picked
}

// Sample returns source keys from across the rows of some tenants, as both tables have them. ranges hold
// those rows in the source, and wanted picks their tenants.
func (m *Mirror) Sample(ctx context.Context, ranges []row.Range, wanted func(tenant string) bool) ([]string, error) {
	ours := func(key string) bool {
		tenant, fits := m.Tenants.Of(key)
		return fits && wanted(tenant)
	}
	ranges = Spread(ranges, sampledPlaces)
	inSource, err := m.sampleKeys(ctx, m.Source, ranges, firstDataCell, func(r row.Row) (string, bool) { return r.Key, ours(r.Key) })
	if err != nil {
		return nil, err
	}
	covers, _ := m.Covers(ranges)
	inTarget, err := m.sampleKeys(ctx, m.Target, covers, firstDataCell, func(r row.Row) (string, bool) {
		slot := layout.Slot{Row: r.Key}
		if m.Layout.Shared() {
			slot.Column = string(r.Cells[0].Qualifier)
		}
		key, err := m.Layout.Source(slot)
		return key, err == nil && ours(key)
	})
	keys := append(inSource, inTarget...)
	slices.Sort(keys)
	return slices.Compact(keys), err
}

// Covers returns a part of the target that holds the rows of source ranges, and the most ordered scans
// that one of them needs. That is zero if the layout has no source order.
func (m *Mirror) Covers(source []row.Range) (ranges []row.Range, lanes int) {
	for _, r := range source {
		cover, err := m.Layout.Cover(r)
		if err != nil {
			return []row.Range{{}}, 0
		}
		ranges, lanes = append(ranges, cover...), max(lanes, len(cover), 1)
	}
	return row.Merge(ranges), lanes
}

// sampleKeys shows pick rows from across ranges, and returns the keys that it takes.
func (m *Mirror) sampleKeys(ctx context.Context, table *bt.Table, ranges []row.Range, filter *pb.RowFilter, pick func(row.Row) (string, bool)) ([]string, error) {
	splits, err := bt.Retry(ctx, 6*m.Config.Timing.WriteTimeout, table.Samples)
	if err != nil {
		return nil, fmt.Errorf("sample %s: %w", table.Name, err)
	}
	splits = slices.DeleteFunc(splits, func(s bt.Sample) bool { return s.Key == "" || !row.Covers(ranges, s.Key) })
	var places []row.Range
	var between row.Range
	for _, split := range append(Spread(splits, sampledSplits), bt.Sample{}) {
		between = row.Range{Start: between.End, End: split.Key}
		places = append(places, row.Clip(ranges, between)...)
	}
	places = Spread(places, sampledPlaces)
	perEnd := max(1, sampledKeys/max(1, 2*len(places)))
	found := make([][]string, 2*len(places))
	ends, ctx := errgroup.WithContext(ctx)
	ends.SetLimit(samplers)
	for i := range found {
		read := bt.Read{Ranges: places[i/2 : i/2+1], Filter: filter, Reversed: i%2 == 1, ReadOptions: m.Patient()}
		ends.Go(func() (err error) {
			found[i], err = pickAtEnd(ctx, table, read, perEnd, pick)
			return err
		})
	}
	if err := ends.Wait(); err != nil {
		return nil, fmt.Errorf("sample %s: %w", table.Name, err)
	}
	keys := slices.Concat(found...)
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

var firstDataCell = bt.Chain(notMeta, bt.KeysOnly)

func pickAtEnd(ctx context.Context, table *bt.Table, read bt.Read, most int, pick func(row.Row) (string, bool)) (keys []string, err error) {
	read.Page = int64(max(most, keysPerEnd/8))
	seen := 0
	err = table.Each(ctx, read, func(r row.Row) error {
		if key, ok := pick(r); ok {
			keys = append(keys, key)
		}
		seen++
		if len(keys) == most || seen == keysPerEnd {
			return ErrStop
		}
		return nil
	})
	if errors.Is(err, ErrStop) {
		err = nil
	}
	return keys, err
}

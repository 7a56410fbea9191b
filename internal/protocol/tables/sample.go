package tables

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// A sample takes keys from both ends of each place: a tenant's range, cut at the table's split points.
const (
	sampledKeys   = 400 // from each table, unless there are more ends than that
	SampledPlaces = 1000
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

// SampleKeys shows pick rows from across ranges, and returns the keys that it takes.
func (t *Tables) SampleKeys(
	ctx context.Context, table *bt.Table, ranges []row.Range, filter *pb.RowFilter, pick func(row.Row) (string, bool),
) ([]string, error) {
	splits, err := bt.Retry(ctx, 6*t.Config.LiveTiming().WriteTimeout, table.Samples)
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
	places = Spread(places, SampledPlaces)
	perEnd := max(1, sampledKeys/max(1, 2*len(places)))
	found := make([][]string, 2*len(places))
	ends, ctx := errgroup.WithContext(ctx)
	ends.SetLimit(samplers)
	for i := range found {
		read := bt.Read{Ranges: places[i/2 : i/2+1], Filter: filter, Reversed: i%2 == 1, ReadOptions: t.Patient()}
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

// EveryKey has [Tables.SampleKeys] take each row that it meets.
func EveryKey(r row.Row) (string, bool) { return r.Key, true }

// FirstDataCell is the least filter that finds the rows with data.
var FirstDataCell = bt.Chain(meta.Data, bt.KeysOnly)

func pickAtEnd(
	ctx context.Context, table *bt.Table, read bt.Read, most int, pick func(row.Row) (string, bool),
) (keys []string, err error) {
	read.Page = int64(max(most, keysPerEnd/8))
	seen := 0
	err = table.Each(ctx, read, func(r row.Row) error {
		if key, ok := pick(r); ok {
			keys = append(keys, key)
		}
		seen++
		if len(keys) == most || seen == keysPerEnd {
			return bt.ErrStop
		}
		return nil
	})
	if errors.Is(err, bt.ErrStop) {
		err = nil
	}
	return keys, err
}

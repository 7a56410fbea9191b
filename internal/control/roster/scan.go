package roster

import (
	"context"
	"errors"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

const (
	scanWorkers = 8
	// A skip-scan reads this much of a tenant, and then jumps to the next.
	rowsPerTenant  = 200
	bytesPerTenant = 256 << 10
)

// partialRead is what a skip-scan read of one tenant under one prefix.
type partialRead struct {
	Tenant
	rows int
	// rest runs from its first key to the end of its range.
	rest row.Range
	// large means that it has more than was read.
	large bool
}

var errSkip = errors.New("skip the rest of this tenant")

// inParts runs scan on each part side by side, and returns the results in order.
func inParts[T any](
	ctx context.Context, parts []row.Range, scan func(context.Context, row.Range) (T, error),
) ([]T, error) {
	results := make([]T, len(parts))
	group, ctx := errgroup.WithContext(ctx)
	for i, part := range parts {
		group.Go(func() (err error) {
			results[i], err = scan(ctx, part)
			return err
		})
	}
	return results, group.Wait()
}

// skipScan finds the tenants in ranges, where each tenant's rows lie together under each prefix. Its
// cost grows with the number of tenants and prefixes, and not with their size.
func (f *finder) skipScan(ctx context.Context, ranges []row.Range) ([]Tenant, error) {
	parts := f.tablets.parts(scanWorkers, func(key string) string {
		if tenant, ok := f.resolver.OfPrefix(key); ok {
			return f.block(key, tenant).Start
		}
		return key
	})
	seen, err := inParts(ctx, parts, func(ctx context.Context, part row.Range) ([]partialRead, error) {
		return f.skipThrough(ctx, row.Clip(ranges, part))
	})
	if err != nil {
		return nil, err
	}
	sizes := map[string]int64{}
	for _, t := range f.tablets.estimate(slices.Concat(seen...)) {
		sizes[t.Name] += t.Bytes
	}
	list := make([]Tenant, 0, len(sizes))
	for name, bytes := range sizes {
		list = append(list, Tenant{Name: name, Bytes: bytes})
	}
	return list, nil
}

// block returns the range that key and its tenant's other keys under the same prefix lie in.
func (f *finder) block(key, tenant string) row.Range {
	prefix, _ := f.seeker.Prefix(key)
	return f.seeker.Block(prefix, tenant)
}

func (f *finder) skipThrough(ctx context.Context, ranges []row.Range) (seen []partialRead, err error) {
	visit := func(r row.Row) error {
		tenant, fits := f.resolver.Of(r.Key)
		if !fits {
			return nil
		}
		if len(seen) == 0 || !seen[len(seen)-1].rest.Contains(r.Key) {
			if len(seen) == maxTenants {
				return errTooMany
			}
			rest := row.Range{Start: strings.Clone(r.Key), End: f.block(r.Key, tenant).End}
			seen = append(seen, partialRead{Tenant: Tenant{Name: strings.Clone(tenant)}, rest: rest})
		}
		s := &seen[len(seen)-1]
		s.large = (s.rows >= rowsPerTenant || s.Bytes >= bytesPerTenant) && s.rest.End != ""
		if s.large {
			return errSkip
		}
		s.rows++
		s.Bytes += int64(r.Size())
		return nil
	}
	const perRequest = 100
	opts := bt.ReadOptions{Page: rowsPerTenant + 1, Retry: true, Stall: f.timing.Settle()}
	for len(ranges) > 0 {
		batch := ranges[:min(len(ranges), perRequest)]
		ranges = ranges[len(batch):]
		for len(batch) > 0 {
			read := bt.Read{Ranges: batch, ReadOptions: opts}
			if err := f.source.Each(ctx, read, visit); err == nil {
				break
			} else if !errors.Is(err, errSkip) {
				return nil, err
			}
			batch = row.Clip(batch, row.Range{Start: seen[len(seen)-1].rest.End})
		}
	}
	return seen, nil
}

// scanKeys reads a share of the table's keys, and divides its size among the tenants by their rows.
func (f *finder) scanKeys(ctx context.Context, share float64) ([]Tenant, error) {
	filter := bt.KeysOnly
	if share < 1 {
		filter = bt.Chain(&pb.RowFilter{Filter: &pb.RowFilter_RowSampleFilter{RowSampleFilter: share}}, filter)
	}
	type count struct{ rows, keyBytes int64 }
	type tally struct {
		of   map[string]count
		rows int64 // with those that fit no tenant
	}
	parts := f.tablets.parts(scanWorkers, func(key string) string { return key })
	tallies, err := inParts(ctx, parts, func(ctx context.Context, part row.Range) (tally, error) {
		t := tally{of: map[string]count{}}
		// A sparse sample can keep a healthy stream silent for long.
		opts := bt.ReadOptions{Retry: true, Stall: f.timing.MaxStale}
		read := bt.Read{Ranges: []row.Range{part}, Filter: filter, ReadOptions: opts}
		err := f.source.Each(ctx, read, func(r row.Row) error {
			t.rows++
			if tenant, fits := f.resolver.Of(r.Key); fits {
				c := t.of[tenant]
				t.of[tenant] = count{c.rows + 1, c.keyBytes + int64(len(r.Key))}
			}
			if len(t.of) > maxTenants {
				return errTooMany
			}
			return nil
		})
		return t, err
	})
	if err != nil {
		return nil, err
	}
	all := tally{of: map[string]count{}}
	for _, t := range tallies {
		all.rows += t.rows
		for tenant, c := range t.of {
			all.of[tenant] = count{all.of[tenant].rows + c.rows, all.of[tenant].keyBytes + c.keyBytes}
		}
	}
	list := make([]Tenant, 0, len(all.of))
	perRow := float64(f.tablets.total()) / float64(max(all.rows, 1))
	for tenant, c := range all.of {
		// Split points lag behind a new table's data, and a tenant is at least its keys.
		list = append(list, Tenant{Name: tenant, Bytes: max(int64(float64(c.rows)*perRow), c.keyBytes)})
	}
	return list, nil
}

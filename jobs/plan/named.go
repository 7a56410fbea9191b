package plan

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/seek"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
)

// maxSought is how many tenants get a sample of their own behind a salt. More share one of the table.
const maxSought = 64

// seekProbes returns the probes of each named tenant, if a few prefixes lead to all of their rows.
// Otherwise it returns nil.
func seekProbes(ctx context.Context, m *protocol.Migration, samples []bt.Sample, opts Options) ([][]*probe, error) {
	if len(opts.Tenants) == 0 || len(opts.Tenants) > maxSought {
		return nil, nil
	}
	prefixes, err := seek.New(m.Mapper.Tenants.Head(), nil).Prefixes(ctx, m.Tables.Source, m.Tables.Patient())
	if err != nil || len(prefixes) == 0 {
		return nil, err
	}
	groups := make([][]*probe, len(opts.Tenants))
	for i := range opts.Tenants {
		own := seek.New(m.Mapper.Tenants.Head(), opts.Tenants[i:i+1]).Under(prefixes...)
		small, err := hasFewer(ctx, m, own, opts.Rows)
		if err != nil {
			return nil, err
		}
		if small {
			groups[i] = []*probe{{keys: own, stored: 1, weight: 1}}
			continue
		}
		chosen := tables.Spread(own, opts.Tablets)
		for _, r := range chosen {
			groups[i] = append(groups[i], choose(samples, r, max(1, opts.Tablets/len(chosen)))...)
		}
		for _, p := range groups[i] {
			p.weight *= float64(len(own)) / float64(len(chosen))
		}
	}
	return groups, nil
}

// hasFewer reports whether ranges have fewer than n rows.
func hasFewer(ctx context.Context, m *protocol.Migration, ranges []row.Range, n int) (bool, error) {
	read := bt.Read{Ranges: ranges, Filter: bt.KeysOnly, ReadOptions: m.Tables.Patient()}
	read.Page = int64(n)
	err := m.Tables.Source.Each(ctx, read, func(row.Row) error {
		n--
		if n == 0 {
			return bt.ErrStop
		}
		return nil
	})
	if err != nil && !errors.Is(err, bt.ErrStop) {
		return false, fmt.Errorf("read %s: %w", m.Tables.Source.Name, err)
	}
	return n > 0, nil
}

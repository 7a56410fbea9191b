// Package plan estimates what a migration will move, from a sample of the source alone.
//
// The sample has two stages. The tablets that hold a tenant are put in groups, and one stands for
// each group; within it, Bigtable's row sampling picks the rows. Every row that comes back is
// weighted by the inverse of its chance. So the figures are of bytes as the API returns them,
// whatever Bigtable's own compression, and the work is bounded however large the table is.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Defaults of [Options].
const (
	DefaultTablets = 16
	DefaultRows    = 500
)

// parallel is how many tablets are read at once.
const parallel = 8

// Options say what to estimate, and how large a sample to take.
type Options struct {
	// Tenants defaults to all that the sample meets. "*" means the same.
	Tenants []string
	// Tablets is how many are sampled: of each tenant whose rows can be sought, and otherwise of the table.
	Tablets int
	// Rows is roughly how many are sampled in each tablet.
	Rows int
	// Rate is how fast jobs are assumed to read. The default is 100 MB a second.
	Rate jobs.Rate
	// Writes and Reads are how many the tenants together make in a second.
	Writes, Reads float64
}

// Size is an amount of source data.
type Size struct{ Rows, Bytes float64 }

func (s *Size) add(o Size, weight float64) {
	s.Rows += o.Rows * weight
	s.Bytes += o.Bytes * weight
}

// Estimate is for one tenant, or for several together.
type Estimate struct {
	Tenant string
	Size
	// TargetBytes is what the exclusions and the layout leave of Bytes.
	TargetBytes float64
	// Scanned is what one job must read in the source: see [Access].
	Scanned Size
	// Hours is how long a backfill or a sweep takes to read that, at the plan's rate.
	Hours float64
	// AddedOps is the most operations a second that any stage adds. Tenants share it by their rows.
	AddedOps float64
	// Sampled is how many rows the estimate rests on, and Refused how many of those the layout cannot store.
	Sampled, Refused int
	// Margin is two standard errors of Rows, as a share of it. Exact means that every row was read.
	Margin float64
	Exact  bool
}

// Plan is the estimates, by name, and their total.
type Plan struct {
	Tenants []Estimate
	Total   Estimate
	// Rate is the rate that the times assume.
	Rate jobs.Rate
	// Wave is what the tenants, moved together, make Bigtable scan from replicate to stop-write.
	Wave Cost
	// LeastHours is the least time that the tenants take, together, from replicate to stop-write.
	LeastHours float64
	// Load is the most that dual writing adds at each stage, on both tables together.
	Load []Load
	// Unfit estimates the rows met whose keys fit no tenant.
	Unfit float64
	// Narrow means that the tenant leads the key, so that a job reads only its own tenants.
	Narrow bool
	// Large lists the entities that were found to be near a limit, largest first.
	Large []Entity
	// Unmeasured is why the search for those had to pass a row by, such as one too large to read.
	Unmeasured error
	// Ranges lists the kinds of range that proxies have seen, and RangesUnknown says why they could not be read.
	Ranges        []RangeKind
	RangesUnknown error
}

// Make samples the source. It needs no other table, and writes nothing.
func Make(ctx context.Context, cfg config.Config, opts Options) (_ Plan, err error) {
	if opts.Tablets < 0 || opts.Rows < 0 {
		return Plan{}, fmt.Errorf("%w: the size of a sample cannot be negative", config.ErrInvalid)
	}
	for _, n := range []float64{opts.Rate.Rows, opts.Rate.Bytes, opts.Writes, opts.Reads} {
		if !(n >= 0) || math.IsInf(n, 0) {
			return Plan{}, fmt.Errorf("%w: a rate must be a finite number, and not negative", config.ErrInvalid)
		}
	}
	opts.Tablets = cmp.Or(opts.Tablets, DefaultTablets)
	opts.Rows = cmp.Or(opts.Rows, DefaultRows)
	opts.Tenants = slices.Compact(slices.Sorted(slices.Values(opts.Tenants)))
	if slices.Contains(opts.Tenants, tenants.Everyone) {
		opts.Tenants = nil
	}
	m, err := open(ctx, cfg)
	if err != nil {
		return Plan{}, err
	}
	defer func() { err = errors.Join(err, m.Close(ctx)) }()
	ranges, narrow, err := rangesOf(m.Mapper.Tenants, opts.Tenants)
	if err != nil {
		return Plan{}, err
	}
	samples, err := describe(ctx, m)
	if err != nil {
		return Plan{}, fmt.Errorf("read %s: %w", m.Tables.Source.Name, err)
	}
	table, err := survey(ctx, m, samples)
	if err != nil {
		return Plan{}, err
	}
	groups, err := seekProbes(ctx, m, samples, opts)
	if err != nil {
		return Plan{}, err
	}
	sampledWhole := groups == nil && ranges[0] == row.Range{}
	if groups == nil {
		for _, r := range ranges {
			groups = append(groups, choose(samples, r, opts.Tablets))
		}
	}
	reads, readCtx := errgroup.WithContext(ctx)
	reads.SetLimit(parallel)
	for _, p := range slices.Concat(groups...) {
		reads.Go(func() error { return p.read(readCtx, m, opts) })
	}
	if err := reads.Wait(); err != nil {
		return Plan{}, fmt.Errorf("sample %s: %w", m.Tables.Source.Name, err)
	}
	plan := sum(groups, opts.Tenants, narrow)
	if sampledWhole { // that is in the same terms as the tenants' sizes, and Bigtable's own count is not
		table.Size = plan.Total.Scanned
	}
	plan.forecast(m.Config, table, opts)
	plan.Ranges, plan.RangesUnknown = judgeRanges(ctx, m)
	plan.Large, err = newSearch(m, opts.Tenants, serviceLimits).run(ctx, samples, ranges)
	if bt.RowFault(err) {
		plan.Unmeasured = err
		return plan, nil
	}
	return plan, err
}

func open(ctx context.Context, cfg config.Config) (*protocol.Migration, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return nil, err
	}
	return protocol.Open(ctx, cfg, tables.Batch)
}

// rangesOf returns a range for each name if the tenant leads the key, and otherwise the whole table.
func rangesOf(r *tenants.Resolver, names []string) (ranges []row.Range, narrow bool, err error) {
	narrow = len(r.Mixed()) == 0
	for _, name := range names {
		if err := r.Check(name); err != nil {
			return nil, false, fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
		var keys row.Range
		keys, narrow = r.Range(name)
		ranges = append(ranges, keys)
	}
	if !narrow || len(names) == 0 {
		ranges = []row.Range{{}}
	}
	return ranges, narrow, nil
}

// describe gives m the source's schema, and returns its split points.
func describe(ctx context.Context, m *protocol.Migration) ([]bt.Sample, error) {
	source, err := m.ReadSource(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.Mapper.Assume(source.Schema); err != nil {
		return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	return bt.Retry(ctx, m.Config.LiveTiming().Settle(), m.Tables.Source.Samples)
}

func sum(groups [][]*probe, names []string, narrow bool) Plan {
	all := slices.Concat(groups...)
	plan := Plan{Narrow: narrow, Total: estimate(all, func(p *probe) tally { return p.total })}
	met := map[string]bool{}
	for _, p := range all {
		plan.Total.Scanned.add(p.scanned, p.weight)
		plan.Unfit += p.unfit * p.weight
		for name := range p.tenants {
			met[name] = true
		}
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(met))
	}
	for i, name := range names {
		e := estimate(groups[min(i, len(groups)-1)], func(p *probe) tally { return p.tenants[name] })
		e.Tenant = name
		plan.Tenants = append(plan.Tenants, e)
	}
	return plan
}

// estimate scales up what the probes found. With one tablet from each group, the variance between
// tablets has to be taken from the differences between neighbouring groups.
func estimate(probes []*probe, of func(*probe) tally) Estimate {
	e := Estimate{Exact: true}
	var variance float64
	var before *probe
	for _, p := range probes {
		t := of(p)
		e.add(t.Size, p.weight)
		e.TargetBytes += (t.cellBytes + t.keyBytes*p.keyShare()) * p.weight
		e.Sampled += t.sampled
		e.Refused += t.refused
		e.Exact = e.Exact && p.whole && p.weight == 1
		variance += t.variance * p.weight * p.weight
		if p.weight > 1 {
			if before != nil {
				gap := t.Rows*p.weight - of(before).Rows*before.weight
				variance += (1 - 1/p.weight) * gap * gap / 2
			}
			before = p
		}
	}
	if e.Rows > 0 {
		e.Margin = 2 * math.Sqrt(variance) / e.Rows
	}
	return e
}

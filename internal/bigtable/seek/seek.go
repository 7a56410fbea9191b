// Package seek finds a few tenants' rows in a table whose keys start with other fields, such as a
// salt or a region, without reading the rest.
//
// A key's prefix is its text before the tenant. Under one prefix a tenant's rows lie together, so one
// small read finds the next prefix, and the other tenants' keys under it can be left out.
//
// Nothing else is ever left out. What lies between two prefixes stays in the ranges, where it costs
// nothing as long as it is empty. So the result holds all of the tenants' keys whatever the seeks
// found: a prefix that appears later, that only another table has, or an odd key is read as a scan
// would read it.
package seek

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	// A step ends after stepSeeks prefixes, or once it has stepRanges ranges.
	stepSeeks  = 32
	stepRanges = 1000
	// wholeSteps bounds [Seeker.Whole], which somebody waits for.
	wholeSteps = 8

	// One seek in checkEvery reads on, to see whether checkedPrefixes prefixes in a row are too small
	// to be worth a seek each.
	checkEvery      = 32
	firstCheck      = 8
	checkedPrefixes = 3
)

// Seeker finds the rows of some tenants in one table. It is safe for concurrent use.
type Seeker struct {
	lead    string
	before  []keys.Part // the fields before the tenant
	field   *keys.Part  // the tenant's; nil if every key is wanted
	tenants []string
	own     []row.Range // the tenants' keys, without their prefix
	except  bool        // it wants every key but theirs

	seeks atomic.Int64
	wary  atomic.Bool // the last check found small prefixes
}

// New returns the seeker of some tenants under a key template. It leaves nothing out if they include
// [tenants.Everyone], or if the template is malformed or has no tenant.
func New(template string, names []string) *Seeker {
	t, err := keys.Parse(template)
	if err != nil || !t.HasField("tenant") || slices.Contains(names, tenants.Everyone) {
		return &Seeker{}
	}
	i := t.Index("tenant")
	s := &Seeker{lead: t.Lead(), before: t.Parts()[:i], field: &t.Parts()[i], tenants: names}
	s.own = s.Under("")
	return s
}

// Seeks reports whether reading the table can narrow [Seeker.Bounds].
func (s *Seeker) Seeks() bool { return len(s.before) > 0 }

// Step is the start of some ranges, narrowed.
type Step struct {
	// Ranges hold all of the tenants' keys before Rest.
	Ranges []row.Range
	// Rest is what the step did not reach.
	Rest []row.Range
	// Crowded means that Rest starts with prefixes so small that a scan is cheaper.
	Crowded bool
	// Seeks is how many reads the step made.
	Seeks int

	prefixes []string // that it passed
}

// Narrow takes one step into ranges, which must be as [row.Merge] leaves them.
func (s *Seeker) Narrow(ctx context.Context, table *bt.Table, opts bt.ReadOptions, ranges []row.Range) (Step, error) {
	if !s.Seeks() {
		return Step{Ranges: s.narrowBlind(ranges)}, nil
	}
	step := Step{Rest: row.Clip(ranges, s.Bounds()[0])}
	for len(step.Rest) > 0 && step.Seeks < stepSeeks && len(step.Ranges) < stepRanges {
		key, crowded, err := s.seek(ctx, table, opts, step.Rest)
		step.Seeks++
		if err != nil {
			return Step{}, err
		}
		if crowded {
			step.Crowded = true
			break
		}
		s.pass(&step, key)
	}
	step.Ranges = row.Merge(step.Ranges)
	return step, nil
}

// pass moves a step beyond the prefix of key, which is the first of its rest, or "" if that is empty.
func (s *Seeker) pass(step *Step, key string) {
	kept, next := row.Range{}, ""
	var own []row.Range
	if prefix, ok := s.Prefix(key); ok {
		step.prefixes = append(step.prefixes, prefix)
		kept.End = prefix
		own = s.Under(prefix)
		next = row.Prefix(prefix).End
	} else if key != "" {
		next = row.Point(key).End
		kept.End = next
	}
	step.Ranges = append(step.Ranges, row.Clip(step.Rest, kept)...)
	for _, r := range own {
		step.Ranges = append(step.Ranges, row.Clip(step.Rest, r)...)
	}
	step.Rest = row.Clip(step.Rest, row.Range{Start: next})
	if next == "" {
		step.Rest = nil
	}
}

// seek returns the first key in ranges, or "" if there is none.
func (s *Seeker) seek(
	ctx context.Context, table *bt.Table, opts bt.ReadOptions, ranges []row.Range,
) (key string, crowded bool, err error) {
	seeks := s.seeks.Add(1)
	if seeks%checkEvery != firstCheck && !s.wary.Load() {
		found, err := firstKeys(ctx, table, opts, ranges, 1)
		return cmp.Or(found...), false, err
	}
	most := 1 + checkedPrefixes*leastRows(float64(seeks), len(s.tenants))
	found, sizes, err := s.readOn(ctx, table, opts, ranges, most, checkedPrefixes)
	crowded = len(sizes) > checkedPrefixes
	s.wary.Store(crowded)
	return cmp.Or(found...), crowded, err
}

// readOn reads the first keys in ranges, in growing pages, until it has most of them or more than so many
// prefixes. sizes says how many keys each prefix had.
func (s *Seeker) readOn(
	ctx context.Context, table *bt.Table, opts bt.ReadOptions, ranges []row.Range, most, prefixes int,
) (found []string, sizes []int, err error) {
	for page := 1 + checkedPrefixes*seekRows; len(found) < most && len(sizes) <= prefixes; page *= 4 {
		page = min(page, most-len(found))
		more, err := firstKeys(ctx, table, opts, ranges, page)
		if err != nil {
			return nil, nil, err
		}
		found = append(found, more...)
		sizes = s.prefixSizes(found)
		if len(more) < page {
			break
		}
		ranges = row.Clip(ranges, row.After(more[page-1], false))
	}
	return found, sizes, nil
}

// Whole narrows the whole table, as far as a few steps go. The rest is left as it is.
func (s *Seeker) Whole(ctx context.Context, table *bt.Table, opts bt.ReadOptions) (ranges []row.Range, err error) {
	step := Step{Rest: s.Bounds()}
	for i := 0; i < wholeSteps && len(step.Rest) > 0 && !step.Crowded; i++ {
		if step, err = s.Narrow(ctx, table, opts, step.Rest); err != nil {
			return nil, err
		}
		ranges = append(ranges, step.Ranges...)
	}
	return row.Merge(append(ranges, step.Rest...)), nil
}

// Prefixes returns the prefixes that the table has now, or none if they are many or small. Later ones
// are not in the list, so it serves for estimates and not for proofs.
func (s *Seeker) Prefixes(ctx context.Context, table *bt.Table, opts bt.ReadOptions) (all []string, err error) {
	step := Step{Rest: s.Bounds()}
	for seeks := 0; s.Seeks() && len(step.Rest) > 0; seeks += step.Seeks {
		if step.Crowded || seeks > fewPrefixes {
			return nil, nil
		}
		if step, err = s.Narrow(ctx, table, opts, step.Rest); err != nil {
			return nil, err
		}
		all = append(all, step.prefixes...)
	}
	return all, nil
}

// firstKeys returns the first keys in ranges, at most n.
func firstKeys(
	ctx context.Context, table *bt.Table, opts bt.ReadOptions, ranges []row.Range, n int,
) (found []string, err error) {
	read := bt.Read{Ranges: ranges, Filter: bt.KeysOnly, ReadOptions: opts}
	read.Page = int64(n)
	err = table.Each(ctx, read, func(r row.Row) error {
		found = append(found, r.Key)
		if len(found) == n {
			return bt.ErrStop
		}
		return nil
	})
	if err != nil && !errors.Is(err, bt.ErrStop) {
		return nil, fmt.Errorf("read %s: %w", table.Name, err)
	}
	return found, nil
}

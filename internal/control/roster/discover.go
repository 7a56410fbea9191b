package roster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/seek"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	// fullScanBytes is the largest table whose every key is read unless a sample is asked for.
	fullScanBytes = 64 << 30
	// A discovery that nobody asked for scans no larger a table, and takes no longer, than this.
	quickBytes = 1 << 30
	quickTime  = 15 * time.Second
)

// ErrCostly means that no roster is stored and that finding the tenants is too much to do in passing.
var ErrCostly = fmt.Errorf("%w: no tenants are stored, and the table is too large to list them in passing",
	config.ErrInvalid)

// Options configure [Discover].
type Options struct {
	// Listed, if set, gives the tenants, and Origin says in words where from. Those without a size are
	// measured in the table.
	Listed []Tenant
	Origin string
	// Sample is the share of keys to read when the tenant does not lead the key. By default it is all of a table
	// up to 64 GiB, and about as many keys of a larger one, unless the fields before the tenant take few values.
	Sample float64
	// Open reaches the source. Without it, that is taken for a plain table.
	Open Opener

	quick bool
}

// Opener returns the source with the application's keys, and what hangs up.
type Opener func(context.Context, config.Config) (*bt.Table, func() error, error)

func openPlain(ctx context.Context, cfg config.Config) (*bt.Table, func() error, error) {
	conn, err := bt.Dial(ctx, cfg, cfg.Source, bt.Light)
	if err != nil {
		return nil, nil, err
	}
	return bt.NewTable(conn, cfg.Source.Name(), cfg.Source.BatchAppProfile), conn.Close, nil
}

// finder reads the source for its tenants.
type finder struct {
	source   *bt.Table
	resolver *tenants.Resolver
	key      string // the template
	seeker   *seek.Seeker
	timing   config.Timing
	tablets  tablets
}

// Discover lists the source's tenants with their sizes. It stores nothing. cfg must be resolved.
func Discover(ctx context.Context, cfg config.Config, opts Options) (*Roster, error) {
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil {
		return nil, err
	}
	if err := opts.check(resolver); err != nil {
		return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	if resolver.Whole() {
		return newRoster(cfg.Now(), "the key template, which has no {tenant}", nil), nil
	}
	listed := newRoster(cfg.Now(), opts.Origin, append([]Tenant(nil), opts.Listed...))
	var unsized []*Tenant
	for i := range listed.Tenants {
		if listed.Tenants[i].Bytes == 0 {
			unsized = append(unsized, &listed.Tenants[i])
		}
	}
	if len(opts.Listed) > 0 && len(unsized) == 0 {
		return listed, nil
	}
	found, err := search(ctx, cfg, resolver, opts, unsized)
	if err != nil {
		return nil, fmt.Errorf("find the tenants of %s: %w", cfg.Source.Name(), err)
	}
	if len(opts.Listed) == 0 {
		return found, nil
	}
	for _, t := range unsized {
		t.Bytes, _ = found.Size(t.Name)
	}
	listed.Method += ", with sizes from " + found.Method
	return listed, nil
}

func (o Options) check(resolver *tenants.Resolver) error {
	if !(o.Sample >= 0 && o.Sample <= 1) {
		return fmt.Errorf("a sample is between 0 and 1 (0.01 is 1%%), not %v", o.Sample)
	}
	if len(o.Listed) > maxTenants {
		return fmt.Errorf("%d tenants are listed, and a roster holds at most %d", len(o.Listed), maxTenants)
	}
	for _, t := range o.Listed {
		if err := resolver.Check(t.Name); err != nil {
			return err
		}
		if t.Bytes < 0 {
			return fmt.Errorf("tenant %q has a negative size", t.Name)
		}
	}
	return nil
}

// search reads the table in the cheapest way that its keys allow. It may leave out tenants other
// than only, if there are any of those.
func search(
	ctx context.Context, cfg config.Config, resolver *tenants.Resolver, opts Options, only []*Tenant,
) (*Roster, error) {
	if opts.Open == nil {
		opts.Open = openPlain
	}
	source, hangUp, err := opts.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer func() { _ = hangUp() }() // it has only read
	f := &finder{
		source: source, resolver: resolver, seeker: seek.New(resolver.Head(), nil), key: resolver.Head(),
		timing: cfg.LiveTiming(),
	}
	samples, err := bt.Retry(ctx, cfg.LiveTiming().Settle(), f.source.Samples)
	if err != nil {
		return nil, err
	}
	f.tablets = tabletsOf(samples)

	total := f.tablets.total()
	if known := resolver.Known(); known != nil {
		list := make([]Tenant, len(known))
		for i, name := range known {
			list[i] = Tenant{Name: name, Bytes: total / int64(len(known))}
		}
		return newRoster(cfg.Now(), "the hash that gives the tenants, with an equal share of the table for each", list), nil
	}
	ranges, err := f.skippable(ctx, opts, only)
	if err != nil {
		return nil, err
	}
	if ranges != nil {
		list, err := f.skipScan(ctx, ranges)
		return newRoster(cfg.Now(), "a skip-scan of the table", list), err
	}
	if opts.quick && total > quickBytes {
		return nil, ErrCostly
	}
	share, method := opts.Sample, "a scan of every key"
	if share == 0 {
		share = min(1, fullScanBytes/float64(max(total, 1)))
	}
	if share < 1 {
		method = fmt.Sprintf("a %s%% sample of the keys, which can miss small tenants",
			humanize.FtoaWithDigits(100*share, 4))
	}
	list, err := f.scanKeys(ctx, share)
	return newRoster(cfg.Now(), method, list), cmp.Or(err, resolver.Err())
}

// skippable returns the ranges that a skip-scan must read, or nil if the keys had better be scanned.
func (f *finder) skippable(ctx context.Context, opts Options, only []*Tenant) ([]row.Range, error) {
	template, err := keys.Parse(f.key)
	if err != nil || !template.HasField(keys.Tenant) {
		return nil, nil //nolint:nilerr // the tenant has no one place in the keys
	}
	names := make([]string, len(only))
	for i, t := range only {
		names[i] = t.Name
	}
	prefixes := []string{template.Lead()}
	switch {
	case template.Parts()[template.Index("tenant")].Open():
		return nil, nil
	case !f.seeker.Seeks():
	case opts.Sample > 0, len(only) == 0 && (opts.quick || f.tablets.total() <= quickBytes):
		return nil, nil
	default:
		prefixes, err = f.seeker.Prefixes(ctx, f.source, bt.ReadOptions{Retry: true, Stall: f.timing.Settle()})
		if err != nil || len(prefixes) == 0 {
			return nil, err
		}
	}
	if len(only) == 0 || len(prefixes)*len(only) > maxTenants {
		return []row.Range{{}}, nil
	}
	return seek.New(f.key, names).Under(prefixes...), nil
}

// LoadOrDiscover returns the stored roster. If there is none it discovers one, which it does not
// store, or fails with [ErrCostly] if that cannot be done in a few seconds.
func LoadOrDiscover(ctx context.Context, c *control.Control, open Opener) (r *Roster, stored bool, err error) {
	r, err = Load(ctx, c)
	if err != nil || len(r.Tenants) > 0 {
		return r, err == nil, err
	}
	quick, cancel := context.WithTimeout(ctx, quickTime)
	defer cancel()
	r, err = Discover(quick, c.Config(), Options{Open: open, quick: true})
	if errors.Is(err, ErrCostly) || (err != nil && quick.Err() != nil && ctx.Err() == nil) {
		err = fmt.Errorf("%w: run `%s`", ErrCostly, suggest.Tenants.Line(c.Config()))
	}
	return r, false, err
}

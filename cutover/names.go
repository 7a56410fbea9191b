package cutover

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/tenants"
)

// Unknown returns those of names that nothing knows. It reads the source only for names that the
// control table lacks, and then for a few seconds at most.
func (d *Driver) Unknown(ctx context.Context, names []string) ([]tenants.UnknownTenant, error) {
	names, err := d.check(names)
	if err != nil {
		return nil, err
	}
	state, err := d.control.State(ctx)
	if err != nil {
		return nil, err
	}
	return roster.LookUp(ctx, d.control, state, names).WithSuggestions(ctx), nil
}

// WarnOfUnknown logs a warning if nothing knows some of names. [Driver.Advance] does so itself.
func (d *Driver) WarnOfUnknown(ctx context.Context, names []string) error {
	unknown, err := d.Unknown(ctx, names)
	d.warnOf(ctx, unknown)
	return err
}

func (d *Driver) warnOf(ctx context.Context, unknown []tenants.UnknownTenant) {
	if len(unknown) > 0 {
		d.cfg.Logger.WarnContext(ctx, "check the spelling", "problem", &tenants.UnknownError{Unknown: unknown})
	}
}

// forKnown calls act with those of names that may be tenants, and then returns an [tenants.UnknownError] for
// the others. act returns the names that it changed.
func (d *Driver) forKnown(ctx context.Context, names []string, act func([]string) ([]string, error)) error {
	state, err := d.control.State(ctx)
	if err != nil {
		return err
	}
	lookup := roster.LookUp(ctx, d.control, state, names)
	absent := lookup.Absent() // sorted, as names is
	changed, err := act(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(absent, name)
		return found
	}))
	unknown := lookup.WithSuggestions(ctx)
	if err != nil {
		d.warnOf(ctx, unknown)
		return err
	}
	changed = slices.Sorted(slices.Values(changed))
	var slips, plausible []tenants.UnknownTenant
	for _, u := range unknown {
		if _, tookEffect := slices.BinarySearch(changed, u.Name); tookEffect && u.Plausible() {
			plausible = append(plausible, u)
		} else {
			slips = append(slips, u)
		}
	}
	d.warnOf(ctx, plausible)
	if len(slips) > 0 {
		return &tenants.UnknownError{Unknown: slips}
	}
	return nil
}

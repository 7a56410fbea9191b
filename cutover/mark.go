package cutover

import (
	"context"

	"github.com/btmigrate/btmigrate/tenants"
)

// mark appends an entry for those of the tenants that needs picks, and returns them.
func (d *Driver) mark(ctx context.Context, m Mark, kind tenants.Kind, needs func(*tenants.State, []string) ([]string, error)) (changed []string, err error) {
	names, err := d.check(m.Tenants)
	if err != nil {
		return nil, err
	}
	_, err = d.control.Update(ctx, func(state *tenants.State) (_ *tenants.Entry, err error) {
		if changed, err = needs(state, names); err != nil || len(changed) == 0 || m.DryRun {
			return nil, err
		}
		return &tenants.Entry{Kind: kind, Tenants: changed, Reason: m.Reason}, nil
	})
	return changed, err
}

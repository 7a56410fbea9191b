package cutover

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/control/log"
)

// picker returns those of names that need an entry.
type picker = func(state *log.State, names []string) ([]string, error)

// mark appends an entry for those of the tenants that needs picks. It returns them, also beside an
// [tenants.UnknownError].
func (d *Driver) mark(ctx context.Context, m Mark, kind log.Kind, needs picker) (changed []string, err error) {
	names, err := d.check(m.Tenants)
	if err != nil {
		return nil, err
	}
	record := func(names []string) ([]string, error) {
		_, err := d.control.Update(ctx, func(state *log.State) (_ *log.Entry, err error) {
			changed, err = needs(state, names)
			if err != nil || len(changed) == 0 || m.DryRun {
				return nil, err
			}
			return &log.Entry{Kind: kind, Tenants: changed, Reason: m.Reason}, nil
		})
		return changed, err
	}
	if m.AllowUnknown {
		return record(names)
	}
	err = d.forKnown(ctx, names, record)
	return changed, err
}

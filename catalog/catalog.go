// Package catalog finds a migration's tenants, selects from them, and waits for them. It is what
// migratectl's selectors and its commands tenants and wait do.
//
// Each function opens the control table for the length of the call, and goes by the log's timings
// whatever the configuration says. None of them moves a tenant. An error that the request caused
// matches [config.ErrInvalid].
package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Tenant is a tenant and where it stands.
type Tenant struct {
	Name string
	// Bytes is an estimate of its size. Only a [List] has sizes.
	Bytes int64
	Rung  tenants.Rung
	// Parked means that it is held, rolled back or skipped, and Skipped the last of these.
	Parked, Skipped bool
}

func tenantIn(state *log.State, name string) Tenant {
	s := state.Of(name)
	return Tenant{Name: name, Rung: s.Rung, Parked: s.Parked(), Skipped: s.Skipped}
}

// open dials the control table and reads the log. Unless it fails, the caller must close the table.
func open(ctx context.Context, cfg config.Config) (*control.Control, *log.State, error) {
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return nil, nil, fmt.Errorf("open the control table: %w", err)
	}
	state, err := c.State(ctx)
	if err != nil {
		_ = c.Close() // hanging up cannot change the result
		return nil, nil, err
	}
	return c, state, nil
}

// checked returns names sorted and without repeats, or an error if any could not be a tenant's.
func checked(resolver *tenants.Resolver, names []string) ([]string, error) {
	for _, name := range names {
		if err := resolver.Check(name); err != nil {
			return nil, badRequest{err}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

// has reports whether a sorted list holds name.
func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// badRequest matches [config.ErrInvalid] without saying that the configuration is at fault.
type badRequest struct{ error }

func (b badRequest) Unwrap() []error { return []error{b.error, config.ErrInvalid} }

func badRequestf(format string, args ...any) error { return badRequest{fmt.Errorf(format, args...)} }

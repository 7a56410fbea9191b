package cutover

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/text"
	"github.com/btmigrate/btmigrate/tenants"
)

// Mark asks for tenants to be held, released or skipped.
type Mark struct {
	Tenants []string
	Reason  string
	// Confirm must be the migration's name for a skip, which cannot be undone.
	Confirm string
	// DryRun changes nothing.
	DryRun bool
}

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

// Hold keeps tenants from moving up, also when [tenants.Everyone] does. They can still be rolled
// back. It returns those that were not held before.
func (d *Driver) Hold(ctx context.Context, m Mark) ([]string, error) {
	return d.mark(ctx, m, tenants.KindHold, func(state *tenants.State, names []string) ([]string, error) {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return state.Of(name).Held && state.Subject(name) == name }), nil
	})
}

// Release lifts a hold, and lets rollouts and selectors take up a tenant that was rolled back. It
// returns those that were either.
func (d *Driver) Release(ctx context.Context, m Mark) ([]string, error) {
	return d.mark(ctx, m, tenants.KindRelease, func(state *tenants.State, names []string) ([]string, error) {
		return those(state, names, func(s tenants.Standing) bool { return s.Held || s.RolledBack }), nil
	})
}

// Skip leaves pending tenants in the source for good, so that finishing does not wait for them.
// Once the migration has finished, their rows can no longer be read through the proxy.
func (d *Driver) Skip(ctx context.Context, m Mark) ([]string, error) {
	if slices.Contains(m.Tenants, tenants.Everyone) {
		return nil, fmt.Errorf("%w: '*' cannot be skipped, as it stands for future tenants too", config.ErrInvalid)
	}
	return d.mark(ctx, m, tenants.KindSkip, func(state *tenants.State, names []string) ([]string, error) {
		names = those(state, names, func(s tenants.Standing) bool { return !s.Skipped })
		if moving := those(state, names, func(s tenants.Standing) bool { return s.Rung != tenants.RungPending }); len(moving) > 0 {
			return nil, &tenants.Refusal{Gate: "stage", Tenants: moving, Reason: "only a pending tenant can be skipped",
				Next: text.Command("rollback", moving, "--to pending")}
		}
		if len(names) > 0 && m.Confirm != d.cfg.Name && !m.DryRun {
			return nil, &tenants.Refusal{Gate: "confirm", Tenants: names, Reason: "a skip cannot be undone, and needs the migration's name as confirmation",
				Next: text.Command("skip", names, "--confirm "+text.Arg(d.cfg.Name))}
		}
		return names, nil
	})
}

// Members lists the proxies and workers that may still be running.
func (d *Driver) Members(ctx context.Context) ([]tenants.Member, error) {
	return d.control.Members(ctx)
}

// Evict removes a member that the caller knows to be dead, so that gates stop waiting for it. If it
// is in fact serving without the control table, writes can be lost. It takes the settling time, and
// refuses a member whose lease still holds.
func (d *Driver) Evict(ctx context.Context, id string, dryRun bool) error {
	find := func() (*tenants.Member, error) {
		members, err := d.Members(ctx)
		if i := slices.IndexFunc(members, func(m tenants.Member) bool { return m.ID == id }); i >= 0 {
			return &members[i], nil
		}
		return nil, err
	}
	alive := &tenants.Refusal{Gate: "lease", Reason: fmt.Sprintf("member %s has renewed its lease within %v", text.Show(id), d.cfg.Timing.Lease),
		Next: "stop it, or wait for its lease to run out"}
	m, err := find()
	switch {
	case err != nil:
		return err
	case m == nil:
		return fmt.Errorf("%w: there is no member %q; see `migratectl members`", config.ErrInvalid, id)
	case control.Live(*m, d.cfg.Timing, d.cfg.Now()):
		return alive
	case dryRun:
		return nil
	}
	if err := d.control.Evict(ctx, *m); err != nil {
		return err
	}
	if m, err = find(); m != nil {
		return alive
	}
	if err != nil {
		return err
	}
	return d.control.Prune(ctx)
}

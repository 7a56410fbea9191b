package cutover

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/tenants"
)

// Mark asks for tenants to be held, released or skipped.
type Mark struct {
	Tenants []string
	Reason  string
	// Confirm must be the migration's name for a skip, which leaves rows behind.
	Confirm string
	// AllowUnknown takes names that nothing knows as they are. See [tenants.UnknownError].
	AllowUnknown bool
	// DryRun changes nothing.
	DryRun bool
}

// Hold keeps tenants from moving up, also when [tenants.Everyone] does. They can still be rolled
// back. It returns those that were not held before.
func (d *Driver) Hold(ctx context.Context, m Mark) ([]string, error) {
	return d.mark(ctx, m, log.KindHold, func(state *log.State, names []string) ([]string, error) {
		heldByName := func(name string) bool { return state.Of(name).Held && state.LoggedAs(name) == name }
		return slices.DeleteFunc(slices.Clone(names), heldByName), nil
	})
}

// Release lifts a hold, and lets rollouts and selectors take up a tenant that was rolled back. It
// returns those that were either.
func (d *Driver) Release(ctx context.Context, m Mark) ([]string, error) {
	return d.mark(ctx, m, log.KindRelease, func(state *log.State, names []string) ([]string, error) {
		return pick.Where(state, names, func(s log.Standing) bool { return s.Held || s.RolledBack }), nil
	})
}

// Skip leaves pending tenants in the source, so that finishing does not wait for them. Once the
// migration has finished, the proxy refuses their requests. Until then, [Driver.Unskip] takes it back.
func (d *Driver) Skip(ctx context.Context, m Mark) ([]string, error) {
	if slices.Contains(m.Tenants, tenants.Everyone) {
		return nil, fmt.Errorf("%w: '*' cannot be skipped, as it stands for future tenants too", config.ErrInvalid)
	}
	return d.mark(ctx, m, log.KindSkip, func(state *log.State, names []string) ([]string, error) {
		names = pick.Where(state, names, func(s log.Standing) bool { return !s.Skipped })
		moving := pick.Where(state, names, func(s log.Standing) bool { return s.Rung != tenants.RungPending })
		if len(moving) > 0 {
			return nil, &tenants.Refusal{
				Gate: tenants.GateStage, Tenants: moving, Reason: "only a pending tenant can be skipped",
				Next: suggest.Rollback.For(d.cfg, moving, "--to pending"),
			}
		}
		if len(names) > 0 && m.Confirm != d.cfg.Name && !m.DryRun {
			return nil, &tenants.Refusal{
				Gate: tenants.GateConfirm, Tenants: names,
				Reason: "a skip leaves its rows behind, and needs the migration's name as confirmation",
				Next:   suggest.Skip.For(d.cfg, names, "--confirm "+text.Arg(d.cfg.Name)),
			}
		}
		return names, nil
	})
}

// Unskip makes skipped tenants pending again, unless the migration is being finished. It returns those
// that were skipped.
func (d *Driver) Unskip(ctx context.Context, m Mark) ([]string, error) {
	state, err := d.control.State(ctx)
	if err != nil {
		return nil, err
	}
	skipped := func(s log.Standing) bool { return s.Skipped }
	if state.CloseSeq == 0 && len(pick.Where(state, m.Tenants, skipped)) > 0 {
		const what = "lifting a skip"
		if m.DryRun {
			err = d.setup.MayUpgrade(ctx, state, log.Protocol2, what)
		} else {
			err = d.setup.Upgrade(ctx, log.Protocol2, what)
		}
		if err != nil {
			return nil, err
		}
	}
	return d.mark(ctx, m, log.KindUnskip, func(state *log.State, names []string) ([]string, error) {
		names = pick.Where(state, names, skipped)
		if len(names) == 0 || (state.CloseSeq == 0 && !state.Finished()) {
			return names, nil
		}
		return nil, &tenants.Refusal{
			Gate: tenants.GateClosed, Tenants: names,
			Reason: "finish has closed the migration, so its rows stay in the source alone",
		}
	})
}

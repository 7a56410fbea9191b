package cutover

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// FinishedTenants is what came of [Driver.FinishTenants].
type FinishedTenants struct {
	// Audit is the check of the rows. It is zero if earlier calls had already passed it.
	Audit verify.AuditResult
	// Tenants lists those that have now finished, or in a dry run would. Already lists those that had before.
	Tenants, Already []string
	// WithStrays lists those of Tenants among whose rows the source may still hold keys that fit no tenant. These
	// are served from there until the migration finishes, so a scan of such a tenant takes more than one call.
	WithStrays []string
}

// FinishTenants does for some tenants at stop-write what [Driver.Finish] does for all: it checks that none of their
// rows would be lost with the source, stops their syncs, and moves them to the last rung. Their writes then need no
// seal and no token. They still go through the proxy, and the meta family stays until the migration finishes.
//
// It can be run again after any interruption. If rows stand in the way, the error wraps [verify.ErrDifferences] and
// the audit lists them.
func (d *Driver) FinishTenants(
	ctx context.Context, names []string, opts FinishOptions,
) (res FinishedTenants, err error) {
	if names, err = d.check(names); err != nil {
		return res, err
	}
	if slices.Contains(names, tenants.Everyone) {
		return res, fmt.Errorf("%w: '*' finishes last, with the whole migration: name no tenant, as in `%s`",
			config.ErrInvalid, suggest.Finish.Line(d.cfg))
	}
	state, err := d.beginFinish(ctx, opts)
	if err != nil {
		return res, err
	}
	if err := d.refuseSkipped(state, names); err != nil {
		return res, err
	}
	res.Already = pick.Where(state, names, isFinished)
	names = pick.Where(state, names, func(s log.Standing) bool { return !isFinished(s) })
	if len(names) == 0 {
		return res, nil
	}
	if open := pick.Where(state, names, isOpen); len(open) > 0 {
		if res.Audit, err = d.closeTenants(ctx, state, open, opts); err != nil {
			return res, err
		}
	}
	if opts.DryRun {
		res.Tenants = names
		return res, nil
	}
	if state, err = d.concludeTenants(ctx, names, opts); state != nil {
		res.Tenants = pick.Where(state, names, isFinished)
		res.WithStrays = pick.Where(state, res.Tenants, func(s log.Standing) bool { return s.KeepsStrays })
	}
	if err == nil && len(res.Tenants) < len(names) {
		err = d.reopened(pick.Where(state, names, func(s log.Standing) bool { return !isFinished(s) }))
	}
	return res, err
}

func isFinished(s log.Standing) bool { return s.Rung == tenants.RungFinished }

func isOpen(s log.Standing) bool { return !s.Closed && !isFinished(s) }

func (d *Driver) reopened(names []string) error {
	return &tenants.Refusal{
		Gate: tenants.GateClosed, Tenants: names, Reason: "it has been reopened", Next: suggest.Finish.For(d.cfg, names),
	}
}

func (d *Driver) refuseSkipped(state *log.State, names []string) error {
	skipped := pick.Where(state, names, func(s log.Standing) bool { return s.Skipped })
	if len(skipped) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: tenants.GateStage, Tenants: skipped, Reason: "skipped, so its rows stay in the source",
		Next: "leave it out, or " + suggest.Unskip.For(d.cfg, skipped),
	}
}

// mayClose applies the rules by which the log alone can refuse to close tenants.
func (d *Driver) mayClose(state *log.State, names []string) error {
	if state.CloseSeq != 0 {
		return &tenants.Refusal{
			Gate: tenants.GateClosed, Reason: "the whole migration is being finished", Next: suggest.Finish.Line(d.cfg),
		}
	}
	early := pick.Where(state, names, func(s log.Standing) bool { return s.Rung < tenants.RungStopWrite })
	if len(early) > 0 {
		return &tenants.Refusal{
			Gate: tenants.GateStage, Tenants: early,
			Reason: fmt.Sprintf("at %s, needs stop-write", state.Of(early[0]).Stage()),
			Next: suggest.Status.For(d.cfg, early) + "; to finish those that are ready, " +
				suggest.Finish.Line(d.cfg, "--stage stop-write"),
		}
	}
	if held := pick.Where(state, names, func(s log.Standing) bool { return s.Held }); len(held) > 0 {
		return &tenants.Refusal{Gate: tenants.GateHold, Tenants: held, Reason: "held", Next: suggest.Release.For(d.cfg, held)}
	}
	return d.allProven(state, names)
}

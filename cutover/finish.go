package cutover

import (
	"context"
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// FinishOptions configure [Driver.Finish] and [Driver.FinishTenants].
type FinishOptions struct {
	// AcceptChanges goes on although source rows fit no tenant or were changed behind the proxy. They
	// are then left in the source alone. It needs a Reason, which is recorded in the log.
	AcceptChanges bool
	Reason        string
	// DryRun checks the rows and changes nothing.
	DryRun bool
	// Workers, Rate and OnProgress apply to the check of the rows, as they do to a sweep.
	Workers    int
	Rate       jobs.Rate
	OnProgress func(jobs.Progress)
}

// Finished is what came of [Driver.Finish].
type Finished struct {
	// Audit is the check of the rows. It is zero if an earlier call had already passed it.
	Audit verify.AuditResult
	// Skipped lists the tenants that are left behind in the source, and Excluded the data of others.
	Skipped  []string
	Excluded config.Exclude
	// Direct means that the target now is the source's table under another name, so applications can
	// drop the proxy. Otherwise they keep it as a translator, with `finished: true`.
	Direct bool
}

// Finish ends a migration whose tenants are all at stop-write, finished or skipped. It checks that nothing
// would be lost with the source, stops all syncs, moves everyone to the last rung and, where the
// layout needs no token, empties or removes the meta family. It can be run again after any interruption, and it
// deletes nothing from the source.
//
// If rows stand in the way, the error wraps [verify.ErrDifferences] and the audit lists them.
func (d *Driver) Finish(ctx context.Context, opts FinishOptions) (res Finished, err error) {
	state, err := d.beginFinish(ctx, opts)
	if err != nil {
		return res, err
	}
	if !state.Finished() {
		state, err = d.prepareFinish(ctx, state, opts)
	}
	if err == nil && state.CloseSeq == 0 && !state.Finished() {
		res.Audit, state, err = d.close(ctx, state, opts)
	}
	if state != nil {
		res.Skipped = pick.Where(state, state.Named(), func(s log.Standing) bool { return s.Skipped })
		res.Excluded = d.cfg.Exclude
		res.Direct = d.m.Mapper.Layout.Identity() && d.m.Mapper.Names == nil && len(res.Skipped) == 0
	}
	if err != nil || opts.DryRun {
		return res, err
	}
	if !state.Finished() {
		if state, err = d.conclude(ctx, state, opts); err != nil {
			return res, err
		}
	}
	if err := d.setup.Tidy(ctx, state, res.Direct); err != nil {
		return res, err
	}
	return res, d.setup.UnprotectControl(ctx)
}

// beginFinish checks the request, and reads the log.
func (d *Driver) beginFinish(ctx context.Context, opts FinishOptions) (*log.State, error) {
	if opts.AcceptChanges && strings.TrimSpace(opts.Reason) == "" {
		return nil, fmt.Errorf("%w: accepting changes needs a reason", config.ErrInvalid)
	}
	if err := d.mayStepUp(ctx); err != nil {
		return nil, err
	}
	return d.control.State(ctx)
}

// prepareFinish checks what can be checked at once, and returns the log after any upgrade.
func (d *Driver) prepareFinish(ctx context.Context, state *log.State, opts FinishOptions) (*log.State, error) {
	if err := d.allStopped(state); err != nil {
		return nil, err
	}
	// A tenant whose own finish was cut short takes no syncs, which the check of its rows may need.
	if closing := pick.Where(state, state.Named(), log.Standing.Closing); len(closing) > 0 && !opts.DryRun {
		after, err := d.concludeTenants(ctx, closing, opts)
		if after == nil || len(pick.Where(after, closing, log.Standing.Closing)) > 0 {
			return state, err
		}
	}
	return d.readyTables(ctx, state, log.Protocol2, "finish", opts)
}

// readyTables refuses tables that have drifted, and returns the log once it has the protocol that something needs.
func (d *Driver) readyTables(
	ctx context.Context, state *log.State, protocol int, what string, opts FinishOptions,
) (*log.State, error) {
	if err := d.refuseDrift(ctx); err != nil {
		return state, err
	}
	if opts.DryRun {
		return state, d.setup.MayUpgrade(ctx, state, protocol, what)
	}
	if err := d.setup.Upgrade(ctx, protocol, what); err != nil {
		return nil, err
	}
	return d.control.State(ctx)
}

func (d *Driver) allStopped(state *log.State) error {
	early := pick.Where(state, pick.All(state), func(s log.Standing) bool {
		return s.Rung < tenants.RungStopWrite && !s.Skipped
	})
	if len(early) > 0 {
		return &tenants.Refusal{
			Gate: tenants.GateStage, Tenants: early, Next: suggest.Status.For(d.cfg, early),
			Reason: fmt.Sprintf("at %s, needs every tenant, and '*' for all others, at stop-write or skipped",
				state.Of(early[0]).Stage()),
		}
	}
	return d.allProven(state, pick.All(state))
}

func (d *Driver) allProven(state *log.State, names []string) error {
	unproven := pick.Where(state, names, func(s log.Standing) bool { return s.SchemaChanged })
	if len(unproven) > 0 {
		return &tenants.Refusal{
			Gate: tenants.GateSweep, Tenants: unproven, Next: suggest.Verify.For(d.cfg, unproven),
			Reason: "not proven since the families or clusters changed, needs a proven sweep",
		}
	}
	return nil
}

func (d *Driver) refuseDrift(ctx context.Context) error {
	drift, err := d.setup.DriftOrBadProfile(ctx)
	if drift == nil {
		return err
	}
	return &tenants.Refusal{Gate: tenants.GateTables, Reason: drift.Reason, Next: drift.Next}
}

package cutover

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/evidence"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/internal/text"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// FinishOptions configure [Driver.Finish].
type FinishOptions struct {
	// AcceptChanges goes on although source rows fit no tenant or were changed behind the proxy. They
	// are then left in the source alone. It needs a Reason, which is recorded in the log.
	AcceptChanges bool
	Reason        string
	// DryRun checks the rows and changes nothing.
	DryRun bool
	// Workers, Rate and OnProgress apply to the check of the rows, as they do to a sweep.
	Workers    int
	Rate       verify.Rate
	OnProgress func(verify.Progress)
}

// Finished is what came of [Driver.Finish].
type Finished struct {
	// Audit is the check of the rows. It is zero if an earlier call had already passed it.
	Audit verify.AuditResult
	// Direct means that the target now is the source's table under another name, so applications can
	// drop the proxy. Otherwise they keep it as a translator, with `finished: true`.
	Direct bool
}

// Finish ends a migration whose tenants are all at stop-write or skipped. It checks that nothing
// would be lost with the source, stops all syncs, moves everyone to the last rung and, where the
// layout needs no token, removes the meta family. It can be run again after any interruption, and it
// deletes nothing from the source.
//
// If rows stand in the way, the error wraps [verify.ErrDifferences] and the audit lists them.
func (d *Driver) Finish(ctx context.Context, opts FinishOptions) (res Finished, err error) {
	if opts.AcceptChanges && strings.TrimSpace(opts.Reason) == "" {
		return res, fmt.Errorf("%w: accepting changes needs a reason", config.ErrInvalid)
	}
	res.Direct = d.m.Layout.Identity()
	state, err := d.State(ctx)
	if err == nil && state.CloseSeq == 0 {
		res.Audit, state, err = d.close(ctx, state, opts)
	}
	if err != nil || opts.DryRun {
		return res, err
	}
	if !state.Finished() {
		if state, err = d.conclude(ctx, state, opts); err != nil {
			return res, err
		}
	}
	return res, d.tidy(ctx, state)
}

// close checks the rows, and appends the entry after which no member syncs or writes to the source.
func (d *Driver) close(ctx context.Context, state *tenants.State, opts FinishOptions) (audit verify.AuditResult, _ *tenants.State, err error) {
	all := append(state.Named(), tenants.Everyone)
	if early := those(state, all, func(s tenants.Standing) bool { return s.Rung < tenants.RungStopWrite && !s.Skipped }); len(early) > 0 {
		return audit, nil, &tenants.Refusal{
			Gate: "stage", Tenants: early, Next: text.Command("status", early),
			Reason: fmt.Sprintf("at %s, needs every tenant, and '*' for all others, at stop-write or skipped", state.Of(early[0]).Stage()),
		}
	}
	// A proxy that is cautious, or still at the handover, would go on placing intents.
	seq, _ := lastMove(state, all)
	if err := d.strictly(ctx, seq, "stop-write"); err != nil {
		return audit, nil, err
	}
	// What was once copied of a skipped tenant would otherwise pass for its rows.
	if copied := those(state, all, func(s tenants.Standing) bool { return s.Skipped && s.MoveSeq > 0 }); len(copied) > 0 && !opts.DryRun {
		if _, err := backfill.Clear(ctx, d.cfg, backfill.Options{Tenants: copied, Workers: opts.Workers, Rate: opts.Rate}); err != nil {
			return audit, nil, err
		}
	}
	audit, err = verify.Audit(ctx, d.cfg, verify.Options{DryRun: opts.DryRun, Workers: opts.Workers, Rate: opts.Rate, OnProgress: opts.OnProgress})
	if err != nil {
		if now, _ := d.State(ctx); now != nil && now.CloseSeq != 0 { // another finish has checked the rows meanwhile
			return verify.AuditResult{}, now, nil
		}
	}
	if err == nil && !audit.Clean() && !opts.AcceptChanges {
		err = fmt.Errorf("%w: %d source rows fit no tenant, and %d were changed behind the proxy; move or delete them, or leave them behind with --accept-changes --reason TEXT",
			verify.ErrDifferences, audit.Unfit, audit.Differences())
	}
	if err != nil || opts.DryRun {
		return audit, state, err
	}
	state, err = d.control.Update(ctx, func(state *tenants.State) (*tenants.Entry, error) {
		if state.CloseSeq != 0 {
			return nil, nil
		}
		entry := &tenants.Entry{Kind: tenants.KindClose, Under: audit.Under, Reason: opts.Reason}
		if !audit.Clean() {
			entry.Overrides = []string{"audit"}
		}
		return entry, nil
	})
	return audit, state, err
}

// conclude moves everyone to the last rung, whose writes set no token, once no sync can still land.
func (d *Driver) conclude(ctx context.Context, closed *tenants.State, opts FinishOptions) (*tenants.State, error) {
	if err := d.strictly(ctx, closed.CloseSeq, "the close"); err != nil {
		return nil, err
	}
	book, err := evidence.Load(ctx, d.control, closed, []string{tenants.Everyone})
	if err != nil {
		return nil, err
	}
	var verdict error
	entry := &tenants.Entry{Kind: tenants.KindFinish, Reason: opts.Reason}
	if stray := book.Table().Stray; stray.Seq >= closed.AuditSeq && !opts.AcceptChanges {
		verdict = fmt.Errorf("%w: the application wrote row %q, which fits no tenant, while the rows were being checked", verify.ErrDifferences, string(stray.What))
		entry = &tenants.Entry{Kind: tenants.KindReopen, Reason: "a row that fits no tenant was written during the check"}
	} else if err := bt.Sleep(ctx, d.cfg.Timing.Settle()); err != nil {
		return nil, err
	}
	state, err := d.control.Update(ctx, func(state *tenants.State) (*tenants.Entry, error) {
		switch {
		case state.Finished():
			verdict = nil
			return nil, nil
		case state.CloseSeq != closed.CloseSeq:
			return nil, &tenants.Refusal{Gate: "closed", Reason: "another finish has reopened the migration", Next: "migratectl finish"}
		}
		return entry, nil
	})
	if err != nil {
		return nil, err
	}
	if verdict == nil {
		d.cfg.Metrics.Event("btmigrate "+d.cfg.Name+": finished", opts.Reason, metrics.Tag{Key: metrics.TagMigration, Value: d.cfg.Name})
	}
	return state, verdict
}

// tidy makes the target stand alone, once no member depends on seals or intents.
func (d *Driver) tidy(ctx context.Context, state *tenants.State) error {
	target, err := d.schemaOf(ctx, d.cfg.Target)
	if err != nil || (target != nil && target.Family(mirror.MetaFamily) == nil) {
		return err
	}
	if err := d.strictly(ctx, state.Of(tenants.Everyone).MoveSeq, "the finish"); err != nil {
		return err
	}
	// Another finish may have removed the family meanwhile.
	if err := d.m.WriteMarker(ctx, state, true); err != nil && (!d.m.Layout.Native() || status.Code(err) != codes.NotFound) {
		return fmt.Errorf("mark %s as finished: %w", d.cfg.Target.Name(), err)
	}
	if !d.m.Layout.Native() {
		return nil
	}
	return d.admin(ctx, d.cfg.Target, func(a *bt.TableAdmin) error { return a.DropFamily(ctx, mirror.MetaFamily) })
}

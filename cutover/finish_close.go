package cutover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// close checks the rows, and appends the entry after which no member syncs or writes to the source.
func (d *Driver) close(
	ctx context.Context, state *log.State, opts FinishOptions,
) (audit verify.AuditResult, _ *log.State, err error) {
	// A proxy that is cautious, or still at the handover, would go on placing intents.
	seq, _ := lastMove(state, pick.All(state))
	if err := fleet.AwaitAll(ctx, d.cfg, d.control, seq, "stop-write"); err != nil {
		return audit, state, err
	}
	if !opts.DryRun {
		err = cmp.Or(d.clearSkipped(ctx, state, opts), d.awaitLateWrites(ctx))
	}
	if err == nil {
		audit, err = verify.Audit(ctx, d.cfg, opts.audit())
	}
	if err != nil {
		if now, _ := d.control.State(ctx); now != nil && now.CloseSeq != 0 { // another finish has checked the rows meanwhile
			return verify.AuditResult{}, now, nil
		}
	}
	err = cmp.Or(err, opts.refuse(audit))
	if err != nil || opts.DryRun {
		return audit, state, err
	}
	since := min(state.Seq, audit.Under)
	state, err = d.control.Update(ctx, func(now *log.State) (*log.Entry, error) {
		switch {
		case now.CloseSeq != 0 || now.Finished():
			return nil, nil
		case !now.RowsStandSince(since, tenants.Everyone):
			return nil, &tenants.Refusal{
				Gate: tenants.GateStage, Reason: "a tenant moved, or the families changed, while the rows were being checked",
				Next: suggest.Finish.Line(d.cfg),
			}
		}
		return closeEntry(log.KindClose, audit, opts), d.allStopped(now)
	})
	return audit, state, err
}

func (opts FinishOptions) audit() verify.Options {
	return verify.Options{DryRun: opts.DryRun, Workers: opts.Workers, Rate: opts.Rate, OnProgress: opts.OnProgress}
}

// refuse returns the error for an audit that stands in the way.
func (opts FinishOptions) refuse(audit verify.AuditResult) error {
	if !audit.Clean() && !opts.AcceptChanges {
		return fmt.Errorf("%w: %d source rows fit no tenant, and %d were changed behind the proxy; "+
			"move or delete them, or leave them behind with --accept-changes --reason TEXT",
			verify.ErrDifferences, audit.Unfit, audit.Differences())
	}
	return nil
}

func closeEntry(kind log.Kind, audit verify.AuditResult, opts FinishOptions) *log.Entry {
	entry := &log.Entry{Kind: kind, Under: audit.Under, Began: audit.Began, Reason: opts.Reason}
	if !audit.Clean() {
		entry.Overrides = []string{"audit"}
	}
	return entry
}

// clearSkipped removes what was once copied of skipped tenants, which would otherwise pass for their rows.
func (d *Driver) clearSkipped(ctx context.Context, state *log.State, opts FinishOptions) error {
	copied := pick.Where(state, state.Named(), func(s log.Standing) bool { return s.Skipped && s.MoveSeq > 0 })
	if len(copied) == 0 {
		return nil
	}
	_, err := backfill.Clear(ctx, d.cfg, backfill.Options{Tenants: copied, Workers: opts.Workers, Rate: opts.Rate})
	return err
}

// awaitLateWrites lets the writes that have been marked so far land, so that the check of the rows
// finds whatever they leave.
func (d *Driver) awaitLateWrites(ctx context.Context) error {
	late, err := d.m.Marks.LastLate(ctx)
	if err != nil {
		return err
	}
	return d.outwait(ctx, late)
}

func (d *Driver) outwait(ctx context.Context, late []marks.Late) error {
	var wait time.Duration
	for _, write := range late {
		wait = max(wait, write.Until.Sub(d.cfg.Now()))
	}
	return bt.Sleep(ctx, min(wait, 2*d.control.Bound().Settle()))
}

// missed returns the error for a write that the check of the rows may have missed, or nil. Every member
// must have acknowledged the close, so that no more can come.
func (d *Driver) missed(ctx context.Context, closed *log.State, opts FinishOptions) (verdict, err error) {
	late, err := d.m.Marks.LastLate(ctx)
	return d.judgeLate(late, closed.AuditAt, opts.AcceptChanges, nil), err
}

// judgeLate returns the error for a late write that may have landed after the check of the tenants' rows began.
func (d *Driver) judgeLate(late []marks.Late, auditAt time.Time, acceptUnfit bool, names []string) (verdict error) {
	for _, write := range late {
		switch {
		case !write.Until.After(auditAt):
		case !write.Unfit:
			verdict = &tenants.Refusal{
				Gate: tenants.GateClosed, Tenants: names, Next: suggest.Finish.For(d.cfg, names),
				Reason: fmt.Sprintf("row %q was being copied in parts while the rows were being checked", write.Key),
			}
		case !acceptUnfit:
			verdict = fmt.Errorf("%w: the application wrote row %q, which fits no tenant, while the rows were being checked",
				verify.ErrDifferences, write.Key)
		}
	}
	return verdict
}

// conclude moves everyone to the last rung, whose writes set no token, once no sync can still land. If
// the check of the rows no longer holds, it reopens the migration instead.
func (d *Driver) conclude(ctx context.Context, closed *log.State, opts FinishOptions) (*log.State, error) {
	if err := fleet.AwaitAll(ctx, d.cfg, d.control, closed.CloseSeq, "the close"); err != nil {
		return nil, err
	}
	verdict, failure := d.missed(ctx, closed, opts)
	if failure == nil && verdict == nil {
		verdict, failure = d.lastLook(ctx)
	}
	entry := &log.Entry{Kind: log.KindFinish, Reason: opts.Reason}
	if verdict != nil {
		entry = &log.Entry{Kind: log.KindReopen, Reason: verdict.Error()}
	}
	state, err := d.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		switch {
		case state.Finished(): // by another finish, which may have removed the meta family under this one
			verdict = nil
			return nil, nil
		case state.CloseSeq != closed.CloseSeq:
			return nil, &tenants.Refusal{
				Gate: tenants.GateClosed, Reason: "the migration has been reopened", Next: suggest.Finish.Line(d.cfg),
			}
		}
		return entry, failure
	})
	if err != nil {
		return nil, err
	}
	if verdict == nil {
		tag := metrics.Tag{Key: metrics.TagMigration, Value: d.cfg.Name}
		d.cfg.Metrics.Event("btmigrate "+d.cfg.Name+": finished", opts.Reason, tag)
	}
	return state, verdict
}

// lastLook waits out the syncs, checks the tables once more, and tells the target of the close.
func (d *Driver) lastLook(ctx context.Context) (verdict, err error) {
	if err := d.control.Settle(ctx); err != nil {
		return nil, err
	}
	err = d.refuseDrift(ctx)
	if errors.As(err, new(*tenants.Refusal)) {
		return err, nil
	}
	if err != nil {
		return nil, err
	}
	return nil, d.m.Pairing.Record(ctx)
}

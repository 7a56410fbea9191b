package cutover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

const finishingTenants = "finishing a tenant"

// closeTenants checks the tenants' rows, and appends the entry after which no member syncs them.
func (d *Driver) closeTenants(
	ctx context.Context, state *log.State, names []string, opts FinishOptions,
) (audit verify.AuditResult, err error) {
	if state, err = d.prepareTenants(ctx, state, names, opts); err != nil {
		return audit, err
	}
	check := opts.audit()
	check.Tenants = names
	audit, err = verify.AuditTenants(ctx, d.cfg, check)
	if err != nil {
		if now, _ := d.control.State(ctx); now != nil && len(pick.Where(now, names, isOpen)) == 0 {
			return verify.AuditResult{}, nil // another finish has checked the rows meanwhile
		}
	}
	if err = cmp.Or(err, opts.refuse(audit)); err != nil || opts.DryRun {
		return audit, err
	}
	var marked map[string]marks.TenantMarks
	if opts.AcceptChanges {
		if marked, err = d.m.Marks.OfTenants(ctx, names); err != nil {
			return audit, err
		}
	}
	_, err = d.control.Update(ctx, func(now *log.State) (*log.Entry, error) {
		open := pick.Where(now, names, isOpen)
		if len(open) == 0 {
			return nil, nil
		}
		if !now.RowsStandSince(min(state.Seq, audit.Under), open...) {
			return nil, &tenants.Refusal{
				Gate: tenants.GateStage, Tenants: open, Next: suggest.Finish.For(d.cfg, open),
				Reason: "it was reopened, or the families or clusters changed, while its rows were being checked",
			}
		}
		entry := closeEntry(log.KindCloseTenants, audit, opts)
		entry.Protocol = log.Protocol3
		entry.Tenants = open
		entry.Strays = slices.DeleteFunc(slices.Clone(open), func(name string) bool { return !marked[name].Strays })
		return entry, d.mayClose(now, open)
	})
	return audit, err
}

// prepareTenants returns the log after any upgrade, once nothing can change the tenants' rows in the source unmarked.
func (d *Driver) prepareTenants(
	ctx context.Context, state *log.State, names []string, opts FinishOptions,
) (_ *log.State, err error) {
	if err := d.mayClose(state, names); err != nil {
		return nil, err
	}
	if state, err = d.readyTables(ctx, state, log.Protocol3, finishingTenants, opts); err != nil {
		return nil, err
	}
	// A proxy that is cautious, or still at the handover, would go on placing intents.
	seq, _ := lastMove(state, names)
	if err := fleet.AwaitAll(ctx, d.cfg, d.control, max(seq, state.UpgradeSeq), "stop-write"); err != nil {
		return nil, err
	}
	if opts.DryRun {
		return state, nil
	}
	marked, err := d.m.Marks.OfTenants(ctx, names)
	if err != nil {
		return nil, err
	}
	var late []marks.Late
	for _, m := range marked {
		late = append(late, m.Late...)
	}
	return state, d.outwait(ctx, late)
}

// concludeTenants takes those of names that are closed to the last rung, whose writes set no token, once no sync can
// still land. It reopens those for which the check of the rows no longer holds, and returns why beside the log.
func (d *Driver) concludeTenants(ctx context.Context, names []string, opts FinishOptions) (*log.State, error) {
	closed, err := d.control.State(ctx)
	if err != nil {
		return nil, err
	}
	var verdict error
	if undecided := pick.Where(closed, names, isUndecided); len(undecided) > 0 {
		if verdict, err = d.decide(ctx, closed, undecided, opts); err != nil {
			return nil, err
		}
	}
	state, err := d.finishCommitted(ctx, names, opts)
	return state, cmp.Or(err, verdict)
}

func isUndecided(s log.Standing) bool { return s.Closing() && !s.Committed }

// decide commits the close of each of names, or takes it back. verdict says why it took any back.
func (d *Driver) decide(
	ctx context.Context, closed *log.State, names []string, opts FinishOptions,
) (verdict, err error) {
	var seq int64
	for _, name := range names {
		seq = max(seq, closed.Of(name).CloseSeq)
	}
	if err := fleet.AwaitAll(ctx, d.cfg, d.control, seq, "the close"); err != nil {
		return nil, err
	}
	spoilt, verdict, err := d.missedOf(ctx, closed, names)
	if err != nil {
		return nil, err
	}
	if verdict != nil {
		if err := d.settleClose(ctx, closed, log.KindReopenTenants, spoilt, verdict.Error()); err != nil {
			return nil, err
		}
	}
	if len(spoilt) == len(names) {
		return verdict, nil
	}
	if err := d.outwaitSyncs(ctx); err != nil {
		return nil, err
	}
	drift := d.refuseDrift(ctx)
	switch {
	case errors.As(drift, new(*tenants.Refusal)):
		return drift, d.settleClose(ctx, closed, log.KindReopenTenants, names, drift.Error())
	case drift != nil:
		return nil, drift
	}
	return verdict, d.settleClose(ctx, closed, log.KindCommitTenants, names, opts.Reason)
}

// outwaitSyncs returns when every cluster has the last sync from before a close. No sweep could mend the tenants' rows
// after a failover.
func (d *Driver) outwaitSyncs(ctx context.Context) error {
	if err := d.control.Settle(ctx); err != nil {
		return err
	}
	return d.m.Tables.AwaitReplication(ctx, d.cfg.Target, false)
}

// missedOf returns the tenants that have had a write which the check of their rows may have missed, and the error for
// one of those. Every member must have acknowledged their close, so that no more can come.
func (d *Driver) missedOf(
	ctx context.Context, closed *log.State, names []string,
) (spoilt []string, verdict, err error) {
	marked, err := d.m.Marks.OfTenants(ctx, names)
	for _, name := range names {
		s := closed.Of(name)
		if why := d.judgeLate(marked[name].Late, s.AuditAt, s.KeepsStrays, []string{name}); why != nil {
			spoilt = append(spoilt, name)
			verdict = why
		}
	}
	return spoilt, verdict, err
}

// settleClose appends an entry for those of names whose close is still the one in closed, and undecided.
func (d *Driver) settleClose(
	ctx context.Context, closed *log.State, kind log.Kind, names []string, reason string,
) error {
	_, err := d.control.Update(ctx, func(now *log.State) (*log.Entry, error) {
		return tenantsEntry(kind, sameClose(closed, now, pick.Where(now, names, isUndecided)), reason), nil
	})
	return err
}

// finishCommitted moves those of names to the last rung whose close is for good. It first tells the target, so that no
// rebuilt log lets their rows be synced again.
func (d *Driver) finishCommitted(ctx context.Context, names []string, opts FinishOptions) (*log.State, error) {
	committed, err := d.control.State(ctx)
	if err != nil {
		return nil, err
	}
	names = pick.Where(committed, names, func(s log.Standing) bool { return s.Closing() && s.Committed })
	if len(names) == 0 {
		return committed, nil
	}
	if err := d.m.Pairing.Record(ctx); err != nil {
		return nil, err
	}
	var moved []string
	state, err := d.control.Update(ctx, func(now *log.State) (*log.Entry, error) {
		moved = sameClose(committed, now, pick.Where(now, names, log.Standing.Closing))
		return tenantsEntry(log.KindFinishTenants, moved, opts.Reason), nil
	})
	if err != nil || len(moved) == 0 {
		return state, err
	}
	tag := metrics.Tag{Key: metrics.TagMigration, Value: d.cfg.Name}
	d.cfg.Metrics.Event(fmt.Sprintf("btmigrate %s: %s finished", d.cfg.Name, text.Some(moved)), opts.Reason, tag)
	return state, d.control.AwaitRead(ctx, state.Seq, state.At)
}

// sameClose returns those of names that have been neither reopened nor closed again between two states.
func sameClose(then, now *log.State, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return then.Of(name).CloseSeq != now.Of(name).CloseSeq })
}

func tenantsEntry(kind log.Kind, names []string, reason string) *log.Entry {
	if len(names) == 0 {
		return nil
	}
	return &log.Entry{Kind: kind, Protocol: log.Protocol3, Tenants: names, Reason: reason}
}

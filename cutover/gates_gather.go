package cutover

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// pass checks the gates of a step against state, and returns the overrides that it needed. The inputs
// that cost most are gathered last, and only while every gate is open on those that are known.
func (r *mover) pass(ctx context.Context, state *log.State, s step) ([]string, error) {
	if !r.DryRun {
		_, _ = evidence.CarryOver(ctx, r.control, state) // only a saving: what it leaves undone is read as before
	}
	readings, err := r.observer.Read(ctx, state, s.tenants)
	if err != nil {
		return nil, err
	}
	in := &gateInputs{Readings: readings, overrides: r.Overrides}
	costly := []func(context.Context, *gateInputs, step) error{
		r.checkJournal, r.checkTables, r.awaitReplicas, r.checkSample,
	}
	for _, learn := range costly {
		if _, refusal := judge(in, s); refusal != nil {
			return nil, refusal
		}
		if err := interruption(ctx, learn(ctx, in, s)); err != nil {
			return nil, err
		}
	}
	used, refusal := judge(in, s)
	if refusal != nil {
		return nil, refusal
	}
	if s.to >= tenants.RungVerify {
		if err := r.setup.RetireSource(ctx, state, r.DryRun); err != nil {
			return nil, interruption(ctx, err)
		}
	}
	if r.DryRun {
		return used, nil
	}
	// Above all, no tenant may write to the target alone before the target says so.
	return used, interruption(ctx, r.m.Pairing.Record(ctx))
}

// interruption returns ctx's error if it has ended, and otherwise err.
func interruption(ctx context.Context, err error) error { return cmp.Or(ctx.Err(), err) }

func (r *mover) checkJournal(ctx context.Context, in *gateInputs, s step) (err error) {
	if s.to >= tenants.RungStrict && s.to <= tenants.RungHandover {
		in.Journal, err = r.emptyJournal(ctx, in.State, s.tenants)
	}
	return err
}

// checkTables looks at the live tables. Before a tenant's first step, doctor does.
func (r *mover) checkTables(ctx context.Context, in *gateInputs, s step) (err error) {
	if s.to > tenants.RungReplicate {
		in.Drift, err = r.setup.DriftOrBadProfile(ctx)
		return err
	}
	if !r.checked {
		passes := func(c status.Check) bool { return c.Status != status.CheckFailed }
		r.doctor = slices.DeleteFunc(r.setup.Examine(ctx), passes)
		r.checked = true
	}
	in.doctor = r.doctor
	in.checked = true
	return nil
}

// awaitReplicas precedes switch-read, as callers read through their own app profiles. Their clusters must have
// what the backfill and the sweep wrote: a row that lacks it is not merely behind, but wrong.
func (r *mover) awaitReplicas(ctx context.Context, in *gateInputs, s step) error {
	if s.to != tenants.RungStrict || r.DryRun || r.replicated {
		return nil
	}
	boost, err := r.setup.ReadsWithDataBoost(ctx, in.Members)
	if err == nil {
		err = r.m.Tables.AwaitReplication(ctx, r.cfg.Target, boost)
	}
	r.replicated = err == nil
	return err
}

// emptyJournal returns the journal's counts once it has no row of names. Until then it repairs rows
// as their intents expire; it gives up when the target fails, or every entry has had time to expire.
func (r *mover) emptyJournal(ctx context.Context, state *log.State, names []string) (map[string]int, error) {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[state.LoggedAs(name)] = true
	}
	var syncer *rowsync.Syncer
	timing := r.cfg.LiveTiming()
	limit := time.Now().Add(2 * timing.Settle())
	pause := bt.NewBackoff(interval.JournalBackoff(timing))
	for {
		counts, err := r.observer.CountJournal(ctx, state, 0)
		if err != nil {
			return nil, err
		}
		waiting := slices.ContainsFunc(names, func(name string) bool { return counts[state.LoggedAs(name)] > 0 })
		if r.DryRun || time.Now().After(limit) || !waiting {
			return counts, nil
		}
		if syncer == nil {
			m, err := protocol.Open(ctx, r.cfg, tables.Batch)
			if err != nil {
				return nil, err
			}
			defer m.Close(ctx) // if it stays registered, its lease runs out
			worker, err := m.Join(ctx, control.NewMemberID(), tenants.Worker, control.Hooks{})
			if err != nil {
				return nil, err
			}
			syncer = worker.Syncer // only a member may sync
		}
		holdsUp := func(key string) bool { return wanted[r.observer.JournalOwner(state, key)] }
		if err := syncer.Drain(ctx, holdsUp); err != nil {
			r.cfg.Logger.WarnContext(ctx, "cannot repair the journal's rows", "error", err)
			return counts, ctx.Err()
		}
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return nil, err
		}
	}
}

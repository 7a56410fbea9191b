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
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// gather reads the members and the evidence about names, or about all tenants if there are none.
func (d *Driver) gather(ctx context.Context, state *log.State, names []string) (f *facts, err error) {
	f = &facts{cfg: d.cfg, now: d.cfg.Now(), state: state}
	if f.members, err = d.control.Members(ctx); err != nil {
		return nil, err
	}
	f.evidence, err = evidence.Load(ctx, d.control, state, names)
	return f, err
}

// journalOwner returns the name under which the log knows the tenant that a journalled key holds up.
func (d *Driver) journalOwner(state *log.State, key string) string {
	tenant, fits := d.m.Mapper.Tenants.Of(key)
	if !fits {
		tenant, _ = d.m.Mapper.Tenants.OfPrefix(key)
	}
	return state.Subject(tenant)
}

// countJournal counts the journal's rows by tenant. If limit is set it stops after that many.
func (d *Driver) countJournal(ctx context.Context, state *log.State, limit int) (map[string]int, error) {
	counts, total := map[string]int{}, 0
	err := d.m.Journal.Each(ctx, []row.Range{{}}, func(key string, _ []meta.Intent) error {
		counts[d.journalOwner(state, key)]++
		total++
		if total == limit {
			return bt.ErrStop
		}
		return nil
	})
	return counts, err
}

// pass checks the gates of a step against state, and returns the overrides that it needed. The facts
// that cost most are gathered last, and only while every gate is open on those that are known.
func (r *run) pass(ctx context.Context, state *log.State, s step) ([]string, error) {
	f, err := r.gather(ctx, state, s.tenants)
	if err != nil {
		return nil, err
	}
	f.overrides = r.Overrides
	for _, learn := range []func(context.Context, *facts, step) error{r.checkJournal, r.checkSite, r.awaitReplicas, r.checkSample} {
		if _, refusal := judge(f, s); refusal != nil {
			return nil, refusal
		}
		if err := interruption(ctx, learn(ctx, f, s)); err != nil {
			return nil, err
		}
	}
	used, refusal := judge(f, s)
	if refusal != nil {
		return nil, refusal
	}
	if r.DryRun {
		return used, nil
	}
	// Above all, no tenant may write to the target alone before the target says so.
	return used, interruption(ctx, r.m.Pairing.Record(ctx))
}

// interruption returns ctx's error if it has ended, and otherwise err.
func interruption(ctx context.Context, err error) error { return cmp.Or(ctx.Err(), err) }

func (r *run) checkJournal(ctx context.Context, f *facts, s step) (err error) {
	if s.to == tenants.RungStrict || s.to == tenants.RungSwitchRead {
		f.journal, err = r.emptyJournal(ctx, f.state, s.tenants)
	}
	return err
}

// checkSite looks at the live tables. Before a tenant's first step, doctor does.
func (r *run) checkSite(ctx context.Context, f *facts, s step) (err error) {
	if s.to > tenants.RungReplicate {
		f.drift, err = r.checkTablesAndProfiles(ctx)
		return err
	}
	if !r.checked {
		r.doctor = slices.DeleteFunc(r.examine(ctx), func(c Check) bool { return c.Status != Failed })
		r.checked = true
	}
	f.doctor = r.doctor
	f.checked = true
	return nil
}

// awaitReplicas precedes switch-read, as callers read through their own app profiles. Their clusters must have
// what the backfill and the sweep wrote: a row that lacks it is not merely behind, but wrong.
func (r *run) awaitReplicas(ctx context.Context, f *facts, s step) error {
	if s.to != tenants.RungStrict || r.DryRun || r.replicated {
		return nil
	}
	boost, err := r.readsWithDataBoost(ctx, f.members)
	if err == nil {
		err = r.m.Tables.AwaitReplication(ctx, r.cfg.Target, boost)
	}
	r.replicated = err == nil
	return err
}

// emptyJournal returns the journal's counts once it has no row of names. Until then it repairs rows
// as their intents expire; it gives up when the target fails, or every entry has had time to expire.
func (r *run) emptyJournal(ctx context.Context, state *log.State, names []string) (counts map[string]int, err error) {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[state.Subject(name)] = true
	}
	var syncer *rowsync.Syncer
	timing := r.cfg.Timing
	limit := time.Now().Add(2 * timing.Settle())
	pause := bt.NewBackoff(interval.JournalBackoff(timing))
	for {
		if counts, err = r.countJournal(ctx, state, 0); err != nil {
			return nil, err
		}
		if r.DryRun || time.Now().After(limit) || !slices.ContainsFunc(names, func(name string) bool { return counts[state.Subject(name)] > 0 }) {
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
		if _, err := syncer.Drain(ctx, func(key string) bool { return wanted[r.journalOwner(state, key)] }, 0); err != nil {
			r.cfg.Logger.WarnContext(ctx, "cannot repair the journal's rows", "error", err)
			return counts, ctx.Err()
		}
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return nil, err
		}
	}
}

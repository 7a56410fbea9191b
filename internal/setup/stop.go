package setup

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// These are the steps that an amendment and an abort share. Each begins by reading the log, and does nothing if
// that shows it done, so either command may be killed anywhere and run again.

// upgradeToStop brings the migration to the protocol in which it can be stopped, through the target that it has.
func (mgr *Manager) upgradeToStop(ctx context.Context, old *oldTarget, forWhat string) error {
	return mgr.withTarget(ctx, old.place, func(at *Manager) error { return at.Upgrade(ctx, log.Protocol3, forWhat) })
}

const awaitStop = "wait until no proxy or job uses the target"

// awaitStop returns when nothing that a member began before the migration was stopped can still land. It
// refuses while one may be serving that has not heard of the stop: without its lease, a proxy needs the target
// for every tenant that it last saw past pending.
func (mgr *Manager) awaitStop(ctx context.Context) error {
	state, err := mgr.control.State(ctx)
	if err != nil || state.Leftover == nil {
		return err
	}
	if err := mgr.control.AwaitRead(ctx, state.StopSeq, mgr.cfg.Now()); err != nil {
		return err
	}
	refusal, err := mgr.unaware(ctx, state.StopSeq)
	if refusal != nil { // a silent worker is no longer listed after this
		if err := mgr.control.Settle(ctx); err != nil {
			return err
		}
		refusal, err = mgr.unaware(ctx, state.StopSeq)
	}
	if refusal != nil {
		return refusal
	}
	if err != nil {
		return err
	}
	return mgr.control.Settle(ctx)
}

// unaware returns a refusal if a member may not have read an entry. An outdated one acknowledges nothing, so it
// is what they have read that counts.
func (mgr *Manager) unaware(ctx context.Context, seq int64) (*tenants.Refusal, error) {
	f, err := fleet.Read(ctx, mgr.cfg, mgr.control)
	if err != nil {
		return nil, err
	}
	behind := slices.DeleteFunc(f.Members, func(m tenants.Member) bool { return m.Read >= seq })
	if len(behind) == 0 {
		f.Members = nil
		return f.Unheard(seq, "that every tenant is back at pending"), nil
	}
	ids := idsOf(behind)
	return &tenants.Refusal{
		Gate: tenants.GateMembers,
		Reason: "every tenant is back at pending, but the target stays, as these members have not heard of that " +
			"and may still need it: " + text.Some(ids),
		Next: "run this again once they reach the control table, or max_stale has passed; " +
			"for those that you know to be dead, " + suggest.Evict.For(mgr.cfg, ids),
	}, nil
}

func idsOf(members []tenants.Member) []string {
	ids := make([]string, len(members))
	for i, m := range members {
		ids[i] = m.ID
	}
	return ids
}

// clearLeftover clears the target that was in use when entry stopSeq stopped the migration, and records that.
// Every member must have followed that entry.
func (mgr *Manager) clearLeftover(ctx context.Context, stopSeq int64, verb suggest.Verb) error {
	state, err := mgr.control.State(ctx)
	if err != nil || state.Leftover == nil {
		return err
	}
	check := func(state *log.State) error {
		if state.StopSeq != stopSeq || state.Leftover == nil {
			return mgr.overtakenAt(verb)
		}
		return nil
	}
	c := clearer{Manager: mgr, still: func(ctx context.Context) error {
		state, err := mgr.control.State(ctx)
		if err != nil {
			return err
		}
		return check(state)
	}}
	old, err := mgr.readOldTarget(ctx, state)
	if err != nil {
		return err
	}
	if state.Aborted && state.Identity.Through != "" {
		if err := mgr.releaseSource(ctx); err != nil {
			return err
		}
	}
	reused := state.Amending && old.Table == state.Identity.Target
	if !reused {
		if err := c.withdrawClaim(ctx, old, state.Aborted); err != nil {
			return err
		}
	}
	if err := c.clearTarget(ctx, old, reused, state.Order.Families()); err != nil {
		return err
	}
	if state.Aborted {
		if err := c.clearOwn(ctx, mgr.journalTable(state.Footprint)); err != nil {
			return err
		}
	}
	_, err = mgr.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		return &log.Entry{Kind: log.KindCleared}, check(state)
	})
	return err
}

// withdrawClaim gives up the source for a target. A claim that names somebody else's table is theirs.
func (c clearer) withdrawClaim(ctx context.Context, old *oldTarget, withTable bool) error {
	if err := c.still(ctx); err != nil || old.foreign {
		return err
	}
	claims := claim.Claims{Config: c.cfg}
	claims.Config.Target = old.place
	if err := claims.Withdraw(ctx); err != nil || !withTable {
		return err
	}
	return claims.RemoveTable(ctx)
}

package setup

import (
	"context"
	"errors"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/tenants"
)

// AbortOptions are those of cutover.Abort.
type AbortOptions struct {
	Confirm string
	Reason  string
	DryRun  bool
}

// AbortResult is that of cutover.Abort.
type AbortResult struct {
	Actions  []string
	Kept     []string
	Members  []string
	Complete bool
}

// RollBack takes tenants down to replicate, and returns when the members have seen that.
type RollBack func(ctx context.Context, names []string) error

// abort is one run of the command.
type abort struct {
	*Manager
	AbortOptions
	rollBack RollBack
	result   AbortResult
}

// Abort ends the migration. A first run frees the application from the target, and removes that. Proxies need the
// control table to start, so only a later run removes it, once they have gone.
func (mgr *Manager) Abort(ctx context.Context, opts AbortOptions, rollBack RollBack) (AbortResult, error) {
	a := &abort{Manager: mgr, AbortOptions: opts, rollBack: rollBack}
	actions, err := a.actions(ctx)
	if err == nil && !opts.DryRun && opts.Confirm != mgr.cfg.Name && (len(actions) > 0 || !a.result.Complete) {
		err = &tenants.Refusal{
			Gate:   tenants.GateConfirm,
			Reason: "an abort removes all that was copied to the target, and needs the migration's name as confirmation",
			Next:   suggest.Abort.Line(mgr.cfg, "--confirm "+text.Arg(mgr.cfg.Name)),
		}
	}
	if err != nil {
		return AbortResult{}, err
	}
	for _, step := range actions {
		if !opts.DryRun {
			if err := step.do(ctx); err != nil {
				return AbortResult{Actions: a.result.Actions}, err
			}
		}
		a.result.Actions = append(a.result.Actions, step.what)
	}
	return a.result, nil
}

func (a *abort) actions(ctx context.Context) ([]action, error) {
	state, err := a.control.State(ctx)
	if errors.Is(err, control.ErrNoLog) {
		return a.undoInit(ctx, err)
	}
	if err != nil {
		return nil, err
	}
	if err := a.mayAbort(state); err != nil {
		return nil, err
	}
	members, err := a.control.Members(ctx)
	if err != nil {
		return nil, err
	}
	if state.Aborted && state.Leftover == nil {
		a.result.Members = idsOf(members)
		return a.dismantleActions(ctx, state)
	}
	a.result.Members = idsOf(slices.DeleteFunc(members, func(m tenants.Member) bool { return m.Role != tenants.Proxy }))
	return a.stopActions(ctx, state)
}

func (a *abort) mayAbort(state *log.State) error {
	past := pick.Between(state, tenants.RungHandover, tenants.RungFinished)
	if len(past) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: "no-return", Tenants: past,
		Reason: "writes have begun to go to the target alone, so the source is out of date",
		Next:   "finish this migration, and migrate back with another that has its target as the source",
	}
}

// stopActions returns the steps of the first run that remain.
func (a *abort) stopActions(ctx context.Context, state *log.State) (actions []action, err error) {
	old, err := a.readOldTarget(ctx, state)
	if err == nil {
		err = a.mayClear(ctx, old, state)
	}
	if err == nil {
		err = a.MayUpgrade(ctx, state, log.Protocol3, "an abort")
	}
	if err != nil {
		return nil, err
	}
	stopSeq := state.StopSeq
	if !state.Aborted {
		what := "end the migration"
		if moved := pick.Between(state, tenants.RungReplicate, tenants.RungFinished); len(moved) > 0 {
			what = "roll " + text.Some(moved) + " back to pending, and " + what
		}
		actions = append(actions, action{what: what, do: func(ctx context.Context) (err error) {
			stopSeq, err = a.stop(ctx, state, old)
			return err
		}})
	}
	what, stays := old.clearing(false)
	a.keeps(old.Table, stays)
	if !old.foreign {
		what += ", give up the claim on the source"
	}
	journal, err := a.ownClearing(ctx, a.journalTable(state.Footprint))
	if err != nil {
		return nil, err
	}
	if journal != "" {
		what += ", and " + journal
	}
	clearAll := func(ctx context.Context) error { return a.clearLeftover(ctx, stopSeq, suggest.Abort) }
	return append(actions, action{what: awaitStop, do: a.awaitStop}, action{what: what, do: clearAll}), nil
}

// keeps notes why a table stays, if it does.
func (a *abort) keeps(table, why string) {
	if why != "" {
		a.result.Kept = append(a.result.Kept, table+": "+why)
	}
}

// stop rolls every tenant back, also one that a rollout moves meanwhile, and returns the entry that ends the migration.
func (a *abort) stop(ctx context.Context, planned *log.State, old *oldTarget) (stopSeq int64, err error) {
	if err := a.upgradeToStop(ctx, old, "an abort"); err != nil {
		return 0, err
	}
	for {
		state, err := a.control.State(ctx)
		if err == nil {
			err = a.mayAbort(state)
		}
		if err != nil {
			return 0, err
		}
		if state.StopSeq != planned.StopSeq || (state.Leftover == nil) != (planned.Leftover == nil) {
			return 0, a.overtakenAt(suggest.Abort)
		}
		if past := pick.Between(state, tenants.RungVerify, tenants.RungFinished); len(past) > 0 {
			if err := a.rollBack(ctx, past); err != nil {
				return 0, err
			}
			continue
		}
		entry := log.Entry{Kind: log.KindAbort, Reason: a.Reason, Leftover: &old.Leftover}
		if _, err := a.control.Append(ctx, state, entry); !errors.Is(err, control.ErrConflict) {
			return state.Seq + 1, err
		}
	}
}

// dismantleActions removes the control table, unless a member may still be running.
func (a *abort) dismantleActions(ctx context.Context, state *log.State) ([]action, error) {
	if len(a.result.Members) > 0 {
		return nil, nil
	}
	// A control table that was restored from a backup may not know that the migration was begun again.
	if _, err := a.readOldTarget(ctx, state); err != nil {
		return nil, err
	}
	table := a.controlTable(state.Footprint)
	what, err := a.ownClearing(ctx, table)
	if err != nil {
		return nil, err
	}
	a.result.Complete = true
	if table.origin.Used { // the log stays, and can be begun again
		return nil, nil
	}
	return []action{{what: what, do: func(ctx context.Context) error { return a.dismantle(ctx, table) }}}, nil
}

// dismantle first keeps processes from joining. One that joins registers before it reads the log, so either it is
// listed afterwards, or it does not start.
func (a *abort) dismantle(ctx context.Context, table ownTable) error {
	_, err := a.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		switch {
		case !state.Aborted || state.Leftover != nil:
			return nil, a.overtakenAt(suggest.Abort)
		case state.Dismantling:
			return nil, nil
		}
		return &log.Entry{Kind: log.KindDismantle}, nil
	})
	if err != nil {
		return err
	}
	return clearer{Manager: a.Manager, still: a.checkDeserted}.clearOwn(ctx, table)
}

func (a *abort) checkDeserted(ctx context.Context) error {
	f, err := fleet.Read(ctx, a.cfg, a.control)
	if err != nil || len(f.Members) == 0 {
		return err
	}
	return &tenants.Refusal{
		Gate:   tenants.GateMembers,
		Reason: "the control table stays, as these members have just started: " + text.Some(idsOf(f.Members)),
		Next:   "remove them, then " + suggest.Abort.Line(a.cfg),
	}
}

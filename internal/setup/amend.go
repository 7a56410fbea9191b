package setup

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/tenants"
)

// amendment is a change of the key, the layout, the exclusions or the target, or a new beginning after an abort.
type amendment struct {
	*liveTables
	identity log.Identity
	version  int
	// old is nil after an abort, which has cleared it.
	old *oldTarget
	// renames means that the new key reads other tenants from the rows.
	renames bool
}

// amends reports whether init has an amendment to begin or to end.
func (lt *liveTables) amends() bool {
	if lt.state == nil {
		return false
	}
	// The versions of a built-in layout have other families, so the target must be cleared for another.
	layout := lt.m.Mapper.Layout
	otherVersion := layout.Builtin() && !layout.Supports(lt.state.LayoutVersion) &&
		len(pick.Between(lt.state, tenants.RungVerify, tenants.RungFinished)) == 0
	return lt.state.Stopped() || lt.control.Redefines(lt.state) || otherVersion
}

// newAmendment takes the layout's latest version, unless the target is being set up for another.
func (lt *liveTables) newAmendment() (a *amendment, err error) {
	a = &amendment{liveTables: lt}
	if a.identity, a.version, err = control.Identify(lt.cfg); err != nil {
		return nil, err
	}
	a.renames = !sameTenants(lt.state.Identity.Key, a.identity.Key)
	if lt.state.Amending && lt.control.CheckLayout(lt.state) == nil {
		a.version = lt.state.LayoutVersion
	}
	lt.m.Mapper.Adopt(a.identity.Layout, a.version)
	if lt.shape, err = lt.m.Mapper.NewShape(lt.shape.Source); err != nil {
		return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	return a, nil
}

// amendActions returns the steps of the amendment that remain.
func (lt *liveTables) amendActions(ctx context.Context, opts InitOptions) (actions []action, err error) {
	state := lt.state
	if state.Aborted && (state.Leftover != nil || state.Dismantling) {
		return nil, control.Stopped(lt.cfg, state)
	}
	a, err := lt.newAmendment()
	if err != nil {
		return nil, err
	}
	begins := state.Aborted || lt.control.Redefines(state) || a.version != state.LayoutVersion
	if err := a.mayStop(state); err != nil {
		return nil, err
	}
	if state.Leftover != nil || (begins && !state.Aborted) {
		if a.old, err = lt.readOldTarget(ctx, state); err != nil {
			return nil, err
		}
	}
	stopSeq := state.StopSeq
	if begins {
		if err := a.check(ctx, opts); err != nil {
			return nil, err
		}
		actions = append(actions, action{what: a.changes(), do: func(ctx context.Context) (err error) {
			stopSeq, err = a.begin(ctx)
			return err
		}})
		for _, what := range a.consequences() {
			actions = append(actions, action{what: what, do: func(context.Context) error { return nil }})
		}
	}
	if a.old != nil {
		what, stays := a.old.clearing(a.reuses())
		if stays != "" {
			what += ", which stays: " + stays
		}
		clearOld := func(ctx context.Context) error { return lt.clearLeftover(ctx, stopSeq, suggest.Init) }
		actions = append(actions, action{what: awaitStop, do: lt.awaitStop}, action{what: what, do: clearOld})
	}
	end := func(ctx context.Context) error { return lt.endAmendment(ctx, stopSeq) }
	return append(actions, action{what: a.ending(), do: end, partial: true}), nil
}

// reuses reports whether the table to be cleared stays the target.
func (a *amendment) reuses() bool { return a.old != nil && a.old.Table == a.identity.Target }

func (a *amendment) mayStop(state *log.State) error {
	past := pick.Between(state, tenants.RungVerify, tenants.RungFinished)
	if len(past) == 0 {
		return nil
	}
	refusal := &tenants.Refusal{
		Gate: tenants.GateStage, Tenants: past,
		Reason: "init can " + a.changes() + " only while no tenant is past replicate",
		Next:   "put the file back as it was; to amend, first " + suggest.Rollback.For(a.cfg, past, "--to replicate"),
	}
	if len(pick.Between(state, tenants.RungHandover, tenants.RungFinished)) > 0 {
		refusal.Next = "put the file back as it was, finish this migration, and begin another from its target"
	}
	return refusal
}

// check refuses, before anything is changed, whatever would keep the amendment from ending.
func (a *amendment) check(ctx context.Context, opts InitOptions) error {
	if a.identity.Exclude != a.state.Identity.Exclude {
		if err := checkExclusions(a.cfg.Exclude, a.shape.Source); err != nil {
			return fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
	}
	if a.identity.Layout != a.state.Identity.Layout {
		if err := checkRenamedExist(a.cfg.Rename, a.shape.Source); err != nil {
			return fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
	}
	if err := a.checkTargets(ctx); err != nil {
		return err
	}
	if _, err := a.claimActions(ctx); err != nil {
		return err
	}
	if err := a.MayUpgrade(ctx, a.state, log.Protocol3, "an amendment"); err != nil {
		return err
	}
	losses := a.losses()
	if losses == "" || opts.DryRun || opts.Confirm == a.cfg.Name {
		return nil
	}
	reason := "init would " + a.changes() + ", and so " + losses
	if slices.Contains(a.state.Former, a.identity.Definition()) {
		reason += "; this file is from before an earlier amendment"
	}
	return &tenants.Refusal{
		Gate: tenants.GateConfirm, Reason: reason,
		Next: "check that this is the right file, then " + suggest.Init.Line(a.cfg, "--confirm "+text.Arg(a.cfg.Name)),
	}
}

// checkTargets refuses an old target that must not be given up, and a new one that init could not take on.
func (a *amendment) checkTargets(ctx context.Context) error {
	if err := a.refuseTiers(); err != nil {
		return err
	}
	if a.old != nil {
		if err := a.mayClear(ctx, a.old, a.state); err != nil {
			return err
		}
	}
	target := a.target
	switch {
	case a.reuses() && !a.old.foreign:
		target = a.old.cleared(a.m.Mapper.Names)
	case a.marker != nil || a.targetUsed:
		return refusePairing("name a target that is empty or does not exist",
			"the target %s already holds rows", a.cfg.Target.Name())
	}
	_, err := a.tableActions(a.cfg.Target, target, withMeta(a.shape.Target))
	return err
}

// begin stops the migration under its new definition, and returns the entry that did.
func (a *amendment) begin(ctx context.Context) (stopSeq int64, err error) {
	footprint := a.state.Footprint
	footprint.Target = a.originOf(a.cfg.Target, a.target)
	entry := log.Entry{
		Kind: log.KindAmend, Reason: a.changes(), Identity: &a.identity, Schema: &a.shape.Source,
		LayoutVersion: a.version, Renames: a.renames,
	}
	if a.old != nil {
		if err := a.upgradeToStop(ctx, a.old, "an amendment"); err != nil {
			return 0, err
		}
		entry.Leftover = &a.old.Leftover
	}
	if a.reuses() && a.target != nil {
		footprint.Target = a.old.Origin
	}
	entry.Footprint = new(a.footprint(footprint))
	state, err := a.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		// What was planned and confirmed holds only for the course that was read.
		if state.StopSeq != a.state.StopSeq || state.Amending != a.state.Amending || state.Dismantling ||
			(state.Leftover == nil) != (a.state.Leftover == nil) {
			return nil, a.overtakenAt(suggest.Init)
		}
		if a.renames {
			entry.Tenants, _ = a.parked(state)
		}
		return &entry, a.mayStop(state)
	})
	if err != nil {
		return 0, err
	}
	return state.StopSeq, nil
}

// parked sorts the tenants that are held or skipped by whether the new key can still name them.
func (a *amendment) parked(state *log.State) (kept, lost []string) {
	for _, name := range pick.Where(state, state.Named(), func(s log.Standing) bool { return s.Held || s.Skipped }) {
		if a.m.Mapper.Tenants.Check(name) == nil {
			kept = append(kept, name)
		} else {
			lost = append(lost, name)
		}
	}
	return kept, lost
}

// sameTenants reports whether two templates read the same tenant from every key that fits both.
func sameTenants(before, after string) bool {
	if before == after {
		return true
	}
	_, callBefore := keys.CutCall(before)
	_, callAfter := keys.CutCall(after)
	if callBefore != "" || callAfter != "" || strings.Contains(before+after, keys.Or) {
		return false // which at worst takes tenants back to pending that could have stayed at replicate
	}
	was, errWas := keys.Parse(before)
	is, errIs := keys.Parse(after)
	if errWas != nil || errIs != nil || was.Index("tenant") != is.Index("tenant") {
		return false
	}
	n := was.Index("tenant") + 1
	cutAlike := func(a, b keys.Part) bool { return a.Width == b.Width && a.After == b.After }
	return n == 0 || (was.Lead() == is.Lead() && slices.EqualFunc(was.Parts()[:n], is.Parts()[:n], cutAlike))
}

package setup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/tenants"
)

// InitOptions are those of cutover.InitWith.
type InitOptions struct {
	Confirm string
	DryRun  bool
}

// Init makes the tables and the log agree with the configuration and the source, and returns what it did.
func (mgr *Manager) Init(ctx context.Context, opts InitOptions) (done []string, err error) {
	for again := true; again; {
		actions, err := mgr.initActions(ctx, opts)
		if err != nil {
			return done, err
		}
		again = false
		for _, a := range actions {
			if !opts.DryRun {
				if err := a.do(ctx); err != nil {
					return done, err
				}
				again = a.partial
			}
			done = append(done, a.what)
		}
	}
	return done, nil
}

// action is one change that init makes.
type action struct {
	what string
	do   func(context.Context) error
	// removes means that the target loses data by it.
	removes bool
	// optional means that no tenant need wait for it.
	optional bool
	// partial marks a last action after which init must look at the tables again.
	partial bool
}

func inWords(actions []action) string {
	whats := make([]string, len(actions))
	for i, a := range actions {
		whats[i] = a.what
	}
	return strings.Join(whats, "; ")
}

func (mgr *Manager) initActions(ctx context.Context, opts InitOptions) ([]action, error) {
	lt, err := mgr.readTables(ctx)
	if err != nil {
		return nil, err
	}
	if lt.amends() {
		return lt.amendActions(ctx, opts)
	}
	actions, err := lt.requiredActions()
	if err != nil {
		return nil, err
	}
	if err := lt.confirmed(actions, opts); err != nil {
		return nil, err
	}
	claim, err := lt.claimActions(ctx)
	if err != nil {
		return nil, err
	}
	origin, err := lt.originActions(ctx)
	if err != nil {
		return nil, err
	}
	if lt.state == nil && lt.marker == nil {
		// The claim counts only while its target exists, and must stand before the log does.
		return append(slices.Insert(actions, len(actions)-2, claim...), origin...), nil
	}
	if lt.state != nil && lt.state.Finished() {
		if err := lt.RefuseChangedSource(ctx, lt.state.Schema); err != nil {
			return nil, err
		}
	}
	upgrade, err := lt.upgradeActions(ctx)
	timings, errTimings := lt.timingActions(ctx)
	return slices.Concat(upgrade, claim, timings, lt.protectionActions(), actions, origin), cmp.Or(err, errTimings)
}

// confirmed refuses to remove, unasked, data that only the target may hold.
func (lt *liveTables) confirmed(actions []action, opts InitOptions) error {
	removals := slices.DeleteFunc(slices.Clone(actions), func(a action) bool { return !a.removes })
	if len(removals) == 0 || opts.DryRun || opts.Confirm == lt.cfg.Name || lt.state == nil {
		return nil
	}
	past := pick.Between(lt.state, tenants.RungHandover, tenants.RungFinished)
	if len(past) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: tenants.GateConfirm, Tenants: past,
		Reason: "only the target has its latest data, and init would remove some for good, as it is to " +
			inWords(removals),
		Next: "undo the change to the source, or " + suggest.Init.Line(lt.cfg, "--confirm "+text.Arg(lt.cfg.Name)),
	}
}

// requiredActions returns what would make the tables and the log agree. No tenant may step up until that is done.
func (lt *liveTables) requiredActions() ([]action, error) {
	if lt.state != nil && lt.state.Finished() {
		_, err := lt.layoutActions() // refuses another version
		return nil, err
	}
	if err := lt.pairing(); err != nil {
		return nil, err
	}
	if err := lt.refuseTiers(); err != nil {
		return nil, err
	}
	actions, err := lt.controlTableActions()
	if err != nil {
		return nil, err
	}
	var more []action
	switch {
	case lt.state != nil:
		more, err = lt.changeActions()
	case lt.marker != nil:
		more, err = lt.rebuildActions()
	default:
		more, err = lt.startActions()
	}
	return append(actions, more...), err
}

func (lt *liveTables) controlTableActions() ([]action, error) {
	if lt.journal == nil && lt.state != nil {
		if journalling := pick.Between(lt.state, tenants.RungVerify, tenants.RungStrict); len(journalling) > 0 {
			rollback := suggest.Rollback.For(lt.cfg, journalling, "--to replicate")
			return nil, refusePairing(rollback+", then "+suggest.Init.Line(lt.cfg),
				"the journal table is gone, and may have held writes that the target lacks")
		}
	}
	forControl, errControl := lt.tableActions(lt.cfg.Control, lt.controlSchema,
		lt.asMade(lt.controlSchema, control.Schema()))
	forJournal, errJournal := lt.tableActions(lt.cfg.Journal(), lt.journal, lt.asMade(lt.journal, journal.Schema()))
	return append(forControl, forJournal...), cmp.Or(errControl, errJournal)
}

// startActions ends with the two actions that start the log and mark the target.
func (lt *liveTables) startActions() ([]action, error) {
	identity, version, err := control.Identify(lt.cfg)
	if err != nil {
		return nil, err
	}
	actions, err := lt.tableActions(lt.cfg.Target, lt.target, withMeta(lt.shape.Target))
	start := func(ctx context.Context) error {
		entry, err := lt.firstEntry(ctx, log.KindInit)
		if err != nil {
			return err
		}
		if entry.Footprint, err = lt.keepDraft(ctx); err != nil {
			return err
		}
		if err := lt.inherit(ctx, &identity); err != nil {
			return err
		}
		identity.ID = rand.Text()
		entry.Identity = &identity
		entry.Schema = &lt.shape.Source
		entry.LayoutVersion = version
		_, err = lt.control.Append(ctx, &log.State{}, entry)
		if errors.Is(err, control.ErrConflict) {
			return nil // another init was first; marking the target checks that it agrees
		}
		return err
	}
	actions = append(actions, action{what: "start the log", do: start}, lt.markTarget())
	actions[0] = lt.afterDraft(actions[0])
	return actions, err
}

func (lt *liveTables) changeActions() ([]action, error) {
	actions, err := lt.layoutActions()
	if err != nil {
		return nil, err
	}
	if lt.marker == nil { // every tenant is pending, so there is nothing in it to keep
		more, err := lt.tableActions(lt.cfg.Target, lt.target, withMeta(lt.shape.Target))
		mark := lt.markTarget()
		mark.partial = true
		return append(append(actions, more...), mark), err
	}
	routes, errRoutes := lt.routeActions()
	schema, errSchema := lt.schemaActions()
	return slices.Concat(actions, routes, schema), cmp.Or(errRoutes, errSchema)
}

func (lt *liveTables) layoutActions() ([]action, error) {
	version := lt.m.Mapper.Layout.Version()
	// The versions of a built-in layout have other families, so a table keeps the one that it began with.
	if version <= lt.state.LayoutVersion || lt.m.Mapper.Layout.Builtin() {
		return nil, lt.control.CheckLayout(lt.state)
	}
	move := func(ctx context.Context) error {
		_, err := lt.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			return &log.Entry{Kind: log.KindLayout, LayoutVersion: version}, lt.layoutMayChange(state)
		})
		if err != nil || lt.marker == nil {
			return err
		}
		return lt.m.Pairing.Record(ctx)
	}
	what := fmt.Sprintf("move to version %d of the layout, which voids every backfill", version)
	return []action{{what: what, do: move}}, lt.layoutMayChange(lt.state)
}

func (mgr *Manager) layoutMayChange(state *log.State) error {
	past := pick.Between(state, tenants.RungVerify, tenants.RungFinished)
	if len(past) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: "layout-version", Tenants: past,
		Reason: "the layout's version can change only while no tenant is past replicate",
		Next:   "with the old version, " + suggest.Rollback.Line(mgr.cfg, "TENANT...", "--to replicate"),
	}
}

func (lt *liveTables) markTarget() action {
	return action{what: "mark the target as this migration's", do: func(ctx context.Context) (err error) {
		if lt.state, err = lt.control.State(ctx); err != nil {
			return err
		}
		marker := lt.m.Pairing.MarkerOf(lt.state)
		if _, err := lt.m.Pairing.SwapMarker(ctx, nil, marker, lt.state.Snapshot()); err != nil {
			return err
		}
		if lt.marker, err = lt.m.Pairing.ReadMarker(ctx, lt.m.Tables.Target); err != nil {
			return err
		}
		return lt.pairing()
	}}
}

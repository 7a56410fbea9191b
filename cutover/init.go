package cutover

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/tenants"
)

// InitOptions configure [InitWith].
type InitOptions struct {
	// Confirm must be the migration's name for a change that removes data from the target once a tenant
	// is past switch-read, when the source no longer has all of it.
	Confirm string
	// DryRun returns what would be done, and changes nothing.
	DryRun bool
}

// Init creates the control, journal and target tables, starts the log, and returns what it did.
//
// It is safe to repeat. It then takes on the source's changed families and a new layout version, and
// returns when every member has followed. It also upgrades a migration that an earlier release began,
// and rebuilds a control table that is lost or out of date.
func Init(ctx context.Context, cfg config.Config) ([]string, error) {
	return InitWith(ctx, cfg, InitOptions{})
}

// PlanInit returns what [Init] would do, and changes nothing.
func PlanInit(ctx context.Context, cfg config.Config) ([]string, error) {
	return InitWith(ctx, cfg, InitOptions{DryRun: true})
}

// InitWith is [Init] with options.
func InitWith(ctx context.Context, cfg config.Config, opts InitOptions) (done []string, err error) {
	d, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	for again := true; again; {
		actions, err := d.planInit(ctx, opts)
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

func describe(actions []action) string {
	whats := make([]string, len(actions))
	for i, a := range actions {
		whats[i] = a.what
	}
	return strings.Join(whats, "; ")
}

func (d *Driver) planInit(ctx context.Context, opts InitOptions) ([]action, error) {
	s, err := d.survey(ctx)
	if err != nil {
		return nil, err
	}
	actions, err := s.plan()
	if err != nil {
		return nil, err
	}
	if err := s.confirmed(actions, opts); err != nil {
		return nil, err
	}
	claim, err := s.planClaim(ctx)
	if err != nil {
		return nil, err
	}
	if s.state == nil && s.marker == nil {
		// The claim counts only while its target exists, and must stand before the log does.
		return slices.Insert(actions, len(actions)-2, claim...), nil
	}
	upgrade, err := s.planUpgrade(ctx)
	return slices.Concat(upgrade, claim, s.planProtection(), actions), err
}

// confirmed refuses to remove, unasked, data that only the target may hold.
func (s *site) confirmed(actions []action, opts InitOptions) error {
	removals := slices.DeleteFunc(slices.Clone(actions), func(a action) bool { return !a.removes })
	if len(removals) == 0 || opts.DryRun || opts.Confirm == s.cfg.Name || s.state == nil {
		return nil
	}
	past := tenantsAt(s.state, tenants.RungHandover, tenants.RungFinished)
	if len(past) == 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate: "confirm", Tenants: past,
		Reason: "only the target has its latest data, and init would remove some for good, as it is to " + describe(removals),
		Next:   "undo the change to the source, or migratectl init --confirm " + text.Arg(s.cfg.Name),
	}
}

// plan returns what would make the tables and the log agree. No tenant may step up until that is done.
func (s *site) plan() ([]action, error) {
	if s.state != nil && s.state.Finished() {
		return nil, nil
	}
	if err := s.pairing(); err != nil {
		return nil, err
	}
	if err := s.refuseTiers(); err != nil {
		return nil, err
	}
	actions, err := s.planControlTables()
	if err != nil {
		return nil, err
	}
	var more []action
	switch {
	case s.state != nil:
		more, err = s.planChanges()
	case s.marker != nil:
		more, err = s.planRebuild()
	default:
		more, err = s.planStart()
	}
	return append(actions, more...), err
}

func (s *site) planControlTables() ([]action, error) {
	if s.journal == nil && s.state != nil {
		if journalling := tenantsAt(s.state, tenants.RungVerify, tenants.RungStrict); len(journalling) > 0 {
			return nil, refusePairing(text.Command("rollback", journalling, "--to replicate")+", then migratectl init",
				"the journal table is gone, and may have held writes that the target lacks")
		}
	}
	forControl, errControl := s.planTable(s.cfg.Control, s.controlSchema, control.Schema())
	forJournal, errJournal := s.planTable(s.cfg.Journal(), s.journal, journal.Schema())
	return append(forControl, forJournal...), cmp.Or(errControl, errJournal)
}

// planStart ends with the two actions that start the log and mark the target.
func (s *site) planStart() ([]action, error) {
	identity, version, err := control.Identify(s.cfg)
	if err != nil {
		return nil, err
	}
	actions, err := s.planTable(s.cfg.Target, s.target, withMeta(s.shape.Target))
	start := func(ctx context.Context) error {
		entry, err := s.firstEntry(ctx, log.KindInit)
		if err != nil {
			return err
		}
		identity.ID = rand.Text()
		entry.Identity = &identity
		entry.Schema = &s.shape.Source
		entry.LayoutVersion = version
		_, err = s.control.Append(ctx, &log.State{}, entry)
		if errors.Is(err, control.ErrConflict) {
			return nil // another init was first; marking the target checks that it agrees
		}
		return err
	}
	return append(actions, action{what: "start the log", do: start}, s.markTarget()), err
}

func (s *site) planChanges() ([]action, error) {
	actions, err := s.planLayout()
	if err != nil {
		return nil, err
	}
	if s.marker == nil { // every tenant is pending, so there is nothing in it to keep
		more, err := s.planTable(s.cfg.Target, s.target, withMeta(s.shape.Target))
		mark := s.markTarget()
		mark.partial = true
		return append(append(actions, more...), mark), err
	}
	routes, errRoutes := s.planRoutes()
	schema, errSchema := s.planSchema()
	return slices.Concat(actions, routes, schema), cmp.Or(errRoutes, errSchema)
}

func (s *site) planLayout() ([]action, error) {
	version := s.m.Mapper.Layout.Version()
	if version <= s.state.LayoutVersion {
		return nil, s.control.CheckLayout(s.state)
	}
	move := func(ctx context.Context) error {
		_, err := s.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			return &log.Entry{Kind: log.KindLayout, LayoutVersion: version}, layoutMayChange(state)
		})
		if err != nil || s.marker == nil {
			return err
		}
		return s.m.Pairing.Record(ctx)
	}
	what := fmt.Sprintf("move to version %d of the layout, which voids every backfill", version)
	return []action{{what: what, do: move}}, layoutMayChange(s.state)
}

func layoutMayChange(state *log.State) error {
	past := tenantsAt(state, tenants.RungVerify, tenants.RungFinished)
	if len(past) == 0 {
		return nil
	}
	return &tenants.Refusal{Gate: "layout-version", Tenants: past, Reason: "the layout's version can change only while no tenant is past replicate",
		Next: "with the old version, migratectl rollback TENANT... --to replicate"}
}

func (s *site) markTarget() action {
	return action{what: "mark the target as this migration's", do: func(ctx context.Context) (err error) {
		if s.state, err = s.State(ctx); err != nil {
			return err
		}
		if _, err := s.m.Pairing.SwapMarker(ctx, nil, s.m.Pairing.MarkerOf(s.state), s.state.Snapshot()); err != nil {
			return err
		}
		if s.marker, err = s.m.Pairing.ReadMarker(ctx, s.m.Tables.Target); err != nil {
			return err
		}
		return s.pairing()
	}}
}

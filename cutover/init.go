package cutover

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Init creates the control, journal and target tables and starts the log, and returns what it did.
// It is safe to repeat, and then takes on new families, changed GC rules and a new layout version.
func Init(ctx context.Context, cfg config.Config) ([]string, error) { return setUp(ctx, cfg, true) }

// PlanInit returns what [Init] would do, and changes nothing.
func PlanInit(ctx context.Context, cfg config.Config) ([]string, error) {
	return setUp(ctx, cfg, false)
}

// action is one change that init makes.
type action struct {
	what string
	do   func(context.Context) error
}

func setUp(ctx context.Context, cfg config.Config, apply bool) (done []string, err error) {
	d, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	s, err := d.survey(ctx)
	if err != nil {
		return nil, err
	}
	actions, err := s.plan()
	if err != nil {
		return nil, err
	}
	for _, a := range actions {
		if apply {
			if err := a.do(ctx); err != nil {
				return done, err
			}
		}
		done = append(done, a.what)
	}
	return done, nil
}

// site is how the tables stand.
type site struct {
	*Driver
	shape *mirror.Shape // from the source's schema as it is now
	// The schemas of the other tables, nil for one that does not exist.
	target, controlSchema, journal *row.Schema
	marker                         *mirror.Marker
	targetUsed                     bool
	state                          *tenants.State // nil without a log
}

func (d *Driver) admin(ctx context.Context, t config.Table, do func(*bt.TableAdmin) error) error {
	admin, err := bt.OpenAdmin(ctx, d.cfg, t)
	if err != nil {
		return err
	}
	defer admin.Close()
	return do(admin)
}

// schemaOf returns nil for a table that does not exist.
func (d *Driver) schemaOf(ctx context.Context, t config.Table) (*row.Schema, error) {
	var schema row.Schema
	err := d.admin(ctx, t, func(a *bt.TableAdmin) (err error) {
		schema, err = a.Schema(ctx)
		return err
	})
	if status.Code(err) == codes.NotFound {
		return nil, nil
	}
	return &schema, err
}

func (d *Driver) survey(ctx context.Context) (*site, error) {
	s := &site{Driver: d}
	source, err := d.schemaOf(ctx, d.cfg.Source)
	if err != nil {
		return nil, err
	}
	if source == nil {
		return nil, fmt.Errorf("%w: the source table %s does not exist", config.ErrInvalid, d.cfg.Source.Name())
	}
	if s.shape, err = d.m.NewShape(*source); err == nil {
		err = checkExclusions(d.cfg.Exclude, *source)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	// The target is read before the log, as a concurrent init writes them the other way round.
	if s.target, err = d.schemaOf(ctx, d.cfg.Target); err == nil && s.target != nil {
		err = s.readTarget(ctx)
	}
	if err != nil {
		return nil, err
	}
	if s.journal, err = d.schemaOf(ctx, d.cfg.Journal()); err != nil {
		return nil, err
	}
	if s.controlSchema, err = d.schemaOf(ctx, d.cfg.Control); err != nil {
		return nil, err
	}
	if s.state, err = d.State(ctx); errors.Is(err, control.ErrNoLog) {
		err = nil
	}
	return s, err
}

func (s *site) readTarget(ctx context.Context) error {
	read := bt.Read{Ranges: []row.Range{{}}, Filter: bt.KeysOnly, ReadOptions: s.m.Patient()}
	read.Page = 1
	err := s.m.Target.Each(ctx, read, func(row.Row) error { return mirror.ErrStop })
	if s.targetUsed = errors.Is(err, mirror.ErrStop); s.targetUsed {
		s.marker, err = s.m.ReadMarker(ctx)
	}
	return err
}

// pairing returns an error unless the target and the log belong together. An empty log beside a used
// target would send migrated tenants back to the source.
func (s *site) pairing() error {
	refuse := func(next, format string, args ...any) error {
		return &tenants.Refusal{Gate: "pairing", Reason: fmt.Sprintf(format, args...), Next: next}
	}
	const restore = "correct the configuration, or restore the lost table from a backup; a new migration needs a new target"
	target := s.cfg.Target.Name()
	switch {
	case s.marker != nil && s.state == nil:
		return refuse(restore, "the target %s belongs to migration %q (id %s), whose log is not in %s",
			target, s.marker.Identity.Name, s.marker.Identity.ID, s.cfg.Control.Name())
	case s.marker != nil && s.marker.Identity.ID != s.state.Identity.ID:
		return refuse(restore, "the target %s belongs to migration %q (id %s), not to this one (id %s)",
			target, s.marker.Identity.Name, s.marker.Identity.ID, s.state.Identity.ID)
	case s.marker != nil:
	case s.state != nil && s.anyAbove(tenants.RungPending):
		return refuse(restore, "tenants have been copied, but the target %s is not the table that they were copied to", target)
	case s.targetUsed:
		return refuse("name a target that is empty or does not exist", "the target %s already holds rows", target)
	}
	return nil
}

func (s *site) anyAbove(rung tenants.Rung) bool {
	for _, standing := range s.state.All() {
		if standing.Rung > rung {
			return true
		}
	}
	return false
}

func (s *site) plan() (actions []action, err error) {
	if s.state != nil && s.state.Finished() {
		return nil, nil
	}
	if err := s.pairing(); err != nil {
		return nil, err
	}
	if s.journal == nil && s.state != nil && s.anyAbove(tenants.RungReplicate) {
		return nil, &tenants.Refusal{Gate: "pairing", Reason: "the journal table is gone, and may have held writes that the target lacks",
			Next: "roll the tenants at verify back to replicate, and create the table with the one family `j`"}
	}
	target := s.shape.Target
	target.Families = append(slices.Clone(target.Families), row.Family{Name: mirror.MetaFamily})
	for _, t := range []struct {
		table    config.Table
		have     *row.Schema
		want     row.Schema
		isTarget bool
	}{
		{s.cfg.Control, s.controlSchema, control.Schema(), false},
		{s.cfg.Journal(), s.journal, mirror.JournalSchema(), false},
		{s.cfg.Target, s.target, target, true},
	} {
		more, err := s.planTable(t.table, t.have, t.want, t.isTarget)
		if err != nil {
			return nil, err
		}
		actions = append(actions, more...)
	}
	more, err := s.planLog()
	return append(actions, more...), err
}

func (s *site) planLog() (actions []action, err error) {
	identity, version, err := control.Identify(s.cfg)
	if err != nil {
		return nil, err
	}
	switch {
	case s.state == nil:
		actions = append(actions, action{"start the log", func(ctx context.Context) error {
			identity.ID = rand.Text()
			_, err := s.control.Append(ctx, &tenants.State{},
				tenants.Entry{Kind: tenants.KindInit, Identity: &identity, Schema: &s.shape.Source, LayoutVersion: version})
			if errors.Is(err, control.ErrConflict) {
				return nil // another init was first; marking the target checks that it agrees
			}
			return err
		}})
	case version < s.state.LayoutVersion:
		return nil, s.control.CheckLayout(s.state)
	case version > s.state.LayoutVersion:
		if err := layoutMayChange(s.state); err != nil {
			return nil, err
		}
		actions = append(actions, action{fmt.Sprintf("move to version %d of the layout, which voids every backfill", version), func(ctx context.Context) error {
			_, err := s.control.Update(ctx, func(state *tenants.State) (*tenants.Entry, error) {
				return &tenants.Entry{Kind: tenants.KindLayout, LayoutVersion: version}, layoutMayChange(state)
			})
			return err
		}})
	}
	if s.state != nil && (len(s.state.NewFamilies) > 0 || !reflect.DeepEqual(s.state.Schema, s.shape.Source)) {
		actions = append(actions, action{"record the source's changed families in the log", s.recordSchema})
	}
	if s.marker == nil {
		actions = append(actions, action{"mark the target as this migration's", s.markTarget})
	}
	return actions, nil
}

func layoutMayChange(state *tenants.State) error {
	past := those(state, append(state.Named(), tenants.Everyone), func(s tenants.Standing) bool { return s.Rung > tenants.RungReplicate })
	if len(past) == 0 {
		return nil
	}
	return &tenants.Refusal{Gate: "layout-version", Tenants: past, Reason: "the layout's version can change only while no tenant is past replicate",
		Next: "with the old version, migratectl rollback TENANT... --to replicate"}
}

func (s *site) markTarget(ctx context.Context) (err error) {
	if s.state, err = s.State(ctx); err != nil {
		return err
	}
	if err := s.m.WriteMarker(ctx, s.state, false); err != nil {
		return fmt.Errorf("mark %s: %w", s.cfg.Target.Name(), err)
	}
	if s.marker, err = s.m.ReadMarker(ctx); err != nil {
		return err
	}
	return s.pairing()
}

// recordSchema brings new families in by two entries. Every member clears them with their row before
// any copies into them, or one that did not know them yet would leave their cells behind.
func (s *site) recordSchema(ctx context.Context) error {
	schema := s.shape.Source
	state, err := s.control.Update(ctx, func(state *tenants.State) (*tenants.Entry, error) {
		entry := &tenants.Entry{Kind: tenants.KindSchema, Schema: &schema, NewFamilies: slices.Clone(state.NewFamilies)}
		for _, f := range schema.Families {
			if state.Schema.Family(f.Name) == nil {
				entry.NewFamilies = append(entry.NewFamilies, f.Name)
			}
		}
		return entry, nil
	})
	if err != nil || len(state.NewFamilies) == 0 {
		return err
	}
	if err := s.strictly(ctx, state.Seq, "the new families"); err != nil {
		return err
	}
	// Syncs are not in flight for an acknowledgement, but none outlives this.
	if err := bt.Sleep(ctx, s.cfg.Timing.Settle()); err != nil {
		return err
	}
	state, err = s.control.Update(ctx, func(state *tenants.State) (*tenants.Entry, error) {
		return &tenants.Entry{Kind: tenants.KindSchema, Schema: &state.Schema}, nil
	})
	if err != nil {
		return err
	}
	return s.control.Await(ctx, state.Seq, s.cfg.Now())
}

// strictly waits for an entry to be acknowledged, and refuses if a member that may still be serving
// has not done so.
func (d *Driver) strictly(ctx context.Context, seq int64, what string) error {
	if err := d.control.Await(ctx, seq, d.cfg.Now()); err != nil {
		return err
	}
	members, err := d.control.Members(ctx)
	if err == nil && len(control.Behind(members, seq)) > 0 {
		return unacknowledged(members, seq, what)
	}
	return err
}

package cutover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// site is how the tables stand.
type site struct {
	*Driver
	shape *mapper.Shape // from the source's schema as it is now
	// The schemas of the other tables, nil for one that does not exist.
	target, controlSchema, journal *row.Schema
	// described holds the settings of the tables that exist.
	described map[config.Table]*adminpb.Table
	// routes is where the configuration's app profiles lead, and logged where the log's do now.
	routes, logged log.Routes
	marker         *marks.Marker
	targetUsed     bool
	// state is nil without a log, and also for one that is out of date. noLog then says which.
	state *log.State
	noLog error
}

// describe returns nil for a table that does not exist.
func (d *Driver) describe(ctx context.Context, t config.Table) (table *adminpb.Table, err error) {
	err = d.admin(ctx, t, func(a *bt.TableAdmin) (err error) {
		table, err = a.Describe(ctx)
		return err
	})
	if status.Code(err) == codes.NotFound {
		return nil, nil
	}
	return table, err
}

// schemaOf returns nil for no table.
func schemaOf(table *adminpb.Table) (*row.Schema, error) {
	if table == nil {
		return nil, nil
	}
	schema, err := bt.SchemaOf(table)
	return &schema, err
}

// survey reads the tables. The target is read before the log, and the log before the other tables, as
// a concurrent init writes them the other way round.
func (d *Driver) survey(ctx context.Context) (s *site, err error) {
	s = &site{Driver: d}
	if err := s.readTarget(ctx); err != nil {
		return nil, err
	}
	if err := s.readLog(ctx); err != nil {
		return nil, err
	}
	if err := s.describeAll(ctx); err != nil {
		return nil, err
	}
	if err := s.readSource(ctx); err != nil {
		return nil, err
	}
	return s, s.readRoutes(ctx)
}

func (s *site) describeAll(ctx context.Context) error {
	tables := []config.Table{s.cfg.Source, s.cfg.Target, s.cfg.Control, s.cfg.Journal()}
	found := make([]*adminpb.Table, len(tables))
	reads, ctx := errgroup.WithContext(ctx)
	for i, t := range tables {
		reads.Go(func() (err error) {
			found[i], err = s.describe(ctx, t)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	s.described = map[config.Table]*adminpb.Table{}
	for i, t := range tables {
		s.described[t] = found[i]
	}
	var errTarget, errControl, errJournal error
	s.target, errTarget = schemaOf(s.described[s.cfg.Target])
	s.controlSchema, errControl = schemaOf(s.described[s.cfg.Control])
	s.journal, errJournal = schemaOf(s.described[s.cfg.Journal()])
	return cmp.Or(errTarget, errControl, errJournal)
}

func (s *site) readTarget(ctx context.Context) (err error) {
	s.marker, err = s.m.Pairing.ReadMarker(ctx, s.m.Tables.Target)
	if err == nil && s.marker == nil {
		read := bt.Read{Ranges: []row.Range{{}}, Filter: bt.KeysOnly, ReadOptions: s.m.Tables.Patient()}
		read.Page = 1
		err = s.m.Tables.Target.Each(ctx, read, func(row.Row) error { return bt.ErrStop })
	}
	if errors.Is(err, bt.ErrStop) { // the row may be a marker that has just been written
		s.targetUsed = true
		s.marker, err = s.m.Pairing.ReadMarker(ctx, s.m.Tables.Target)
	}
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func (s *site) readLog(ctx context.Context) (err error) {
	s.state, err = s.State(ctx)
	if err == nil && s.marker != nil && s.marker.Identity.ID == s.state.Identity.ID {
		s.state, err = s.m.Pairing.Check(ctx, s.marker)
	}
	if errors.Is(err, control.ErrNoLog) || errors.Is(err, control.ErrOldLog) {
		s.noLog = err
		return nil
	}
	return err
}

func (s *site) readSource(ctx context.Context) error {
	source, err := schemaOf(s.described[s.cfg.Source])
	if err != nil {
		return err
	}
	if source == nil {
		return fmt.Errorf("%w: the source table %s does not exist", config.ErrInvalid, s.cfg.Source.Name())
	}
	if source.Family(meta.Family) != nil {
		earlier, err := s.m.Pairing.ReadMarker(ctx, s.m.Tables.Source)
		if err != nil {
			return err
		}
		if earlier != nil && earlier.Alone { // a finished copy, whose cells are plain
			source.Families = slices.DeleteFunc(source.Families, func(f row.Family) bool { return f.Name == meta.Family })
		}
	}
	s.shape, err = s.m.Mapper.NewShape(*source)
	if err == nil && s.state == nil && s.marker == nil { // later on, an excluded family may well be dropped
		err = checkExclusions(s.cfg.Exclude, *source)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	return nil
}

// checkExclusions catches a misspelt family, which would otherwise be copied after all.
func checkExclusions(e config.Exclude, source row.Schema) error {
	for _, name := range slices.Concat(e.Families, e.Columns) {
		if family, _, _ := strings.Cut(name, ":"); source.Family(family) == nil {
			return fmt.Errorf("exclude names the family %q, which the source does not have", family)
		}
	}
	return nil
}

// tenantsAt returns the tenants whose rung lies between two, inclusive.
func tenantsAt(state *log.State, low, high tenants.Rung) []string {
	return those(state, everybody(state), func(s log.Standing) bool { return s.Rung >= low && s.Rung <= high })
}

func everybody(state *log.State) []string { return append(state.Named(), tenants.Everyone) }

func refusePairing(next, format string, args ...any) error {
	return &tenants.Refusal{Gate: "pairing", Reason: fmt.Sprintf(format, args...), Next: next}
}

// pairing returns an error unless the target and the log belong together.
func (s *site) pairing() error {
	target := s.cfg.Target.Name()
	switch {
	case s.marker != nil && s.state != nil && s.marker.Identity.ID != s.state.Identity.ID:
		return refusePairing("correct the configuration; a new migration needs a new target",
			"the target %s belongs to migration %q (id %s), not to this one (id %s)",
			target, s.marker.Identity.Name, s.marker.Identity.ID, s.state.Identity.ID)
	case s.marker != nil:
	case errors.Is(s.noLog, control.ErrOldLog):
		return refusePairing("correct the configuration", "the control table is out of date, and the target %s has nothing to rebuild it from", target)
	case s.state != nil && s.targetUsed && s.target != nil && s.target.Family(meta.Family) == nil:
		return refusePairing("if this migration has finished, use that table, or give proxies `finished: true`",
			"the target %s holds rows and is part of no migration, so the control table may be out of date", target)
	case s.state != nil && len(tenantsAt(s.state, tenants.RungReplicate, tenants.RungFinished)) > 0:
		return refusePairing("restore that table; or roll every tenant back to pending, delete the target, and run migratectl init",
			"the target %s was emptied, deleted or replaced after tenants were copied to it", target)
	case s.targetUsed:
		return refusePairing("name a target that is empty or does not exist", "the target %s already holds rows", target)
	}
	return nil
}

// drift returns how the tables differ from what the log takes them to be, or nil.
func (s *site) drift() *tenants.Refusal {
	actions, err := s.plan()
	if refusal, ok := errors.AsType[*tenants.Refusal](err); ok {
		return refusal
	}
	if err != nil {
		return &tenants.Refusal{Reason: err.Error(), Next: "migratectl doctor"}
	}
	actions = slices.DeleteFunc(actions, func(a action) bool { return a.optional })
	if len(actions) == 0 {
		return nil
	}
	return &tenants.Refusal{Reason: "init has yet to " + describe(actions), Next: "migratectl init"}
}

// checkTables reads the live tables, and returns their drift.
func (d *Driver) checkTables(ctx context.Context) (*tenants.Refusal, error) {
	s, err := d.survey(ctx)
	if errors.Is(err, config.ErrInvalid) {
		return &tenants.Refusal{Reason: err.Error(), Next: "migratectl doctor"}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("check the tables: %w", err)
	}
	return s.drift(), nil
}

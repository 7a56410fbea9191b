package setup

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
	grpcstatus "google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// liveTables is one reading of the tables, their settings and the log.
type liveTables struct {
	*Manager
	shape *mapper.Shape // from the source's schema as it is now
	// origin is nil unless the source is read through the layout of a finished migration.
	origin *protocol.Origin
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

// schemaOf returns nil for no table.
func schemaOf(table *adminpb.Table) (*row.Schema, error) {
	if table == nil {
		return nil, nil
	}
	schema, err := bt.SchemaOf(table)
	return &schema, err
}

// readTables reads the tables. The target is read before the log, and the log before the other tables, as
// a concurrent init writes them the other way round.
func (mgr *Manager) readTables(ctx context.Context) (lt *liveTables, err error) {
	lt = &liveTables{Manager: mgr}
	if err := lt.readTarget(ctx); err != nil {
		return nil, err
	}
	if err := lt.readLog(ctx); err != nil {
		return nil, err
	}
	if err := lt.describeAll(ctx); err != nil {
		return nil, err
	}
	if err := lt.readSource(ctx); err != nil {
		return nil, err
	}
	if lt.amends() { // the log's routes are those of another target
		return lt, nil
	}
	return lt, lt.readRoutes(ctx)
}

func (lt *liveTables) describeAll(ctx context.Context) error {
	tables := []config.Table{lt.cfg.Source, lt.cfg.Target, lt.cfg.Control, lt.cfg.Journal()}
	found := make([]*adminpb.Table, len(tables))
	reads, ctx := errgroup.WithContext(ctx)
	for i, t := range tables {
		reads.Go(func() (err error) {
			found[i], err = lt.describe(ctx, t)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	lt.described = map[config.Table]*adminpb.Table{}
	for i, t := range tables {
		lt.described[t] = found[i]
	}
	var errTarget, errControl, errJournal error
	lt.target, errTarget = schemaOf(lt.described[lt.cfg.Target])
	lt.controlSchema, errControl = schemaOf(lt.described[lt.cfg.Control])
	lt.journal, errJournal = schemaOf(lt.described[lt.cfg.Journal()])
	return cmp.Or(errTarget, errControl, errJournal)
}

func (lt *liveTables) readTarget(ctx context.Context) (err error) {
	lt.marker, err = lt.m.Pairing.ReadMarker(ctx, lt.m.Tables.Target)
	if err == nil && lt.marker == nil {
		read := bt.Read{Ranges: []row.Range{{}}, Filter: bt.KeysOnly, ReadOptions: lt.m.Tables.Patient()}
		read.Page = 1
		err = lt.m.Tables.Target.Each(ctx, read, func(row.Row) error { return bt.ErrStop })
	}
	if errors.Is(err, bt.ErrStop) { // the row may be a marker that has just been written
		lt.targetUsed = true
		lt.marker, err = lt.m.Pairing.ReadMarker(ctx, lt.m.Tables.Target)
	}
	if grpcstatus.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func (lt *liveTables) readLog(ctx context.Context) (err error) {
	lt.state, err = lt.control.State(ctx)
	if err == nil && lt.marker != nil && lt.marker.Identity.ID == lt.state.Identity.ID {
		lt.state, err = lt.m.Pairing.Check(ctx, lt.marker)
	}
	if errors.Is(err, control.ErrNoLog) || errors.Is(err, control.ErrOldLog) {
		lt.noLog = err
		return nil
	}
	return err
}

func (lt *liveTables) readSource(ctx context.Context) error {
	table := lt.described[lt.cfg.Source]
	if table == nil {
		return fmt.Errorf("%w: the source table %s does not exist", config.ErrInvalid, lt.cfg.Source.Name())
	}
	source, err := lt.m.DescribeSource(ctx, table, lt.knownIdentity())
	if err != nil {
		return err
	}
	lt.origin = source.Origin
	if err := lt.checkInherited(); err != nil {
		return err
	}
	lt.adoptVersion()
	lt.shape, err = lt.m.Mapper.NewShape(source.Schema)
	if err == nil && lt.state == nil && lt.marker == nil { // later on, such a family may well be dropped
		err = cmp.Or(checkExclusions(lt.cfg.Exclude, source.Schema), checkRenamedExist(lt.cfg.Rename, source.Schema),
			lt.checkRenameInherited())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", config.ErrInvalid, err)
	}
	return nil
}

// adoptVersion has the mapper use the version of the layout that the migration began with, if it has begun.
func (lt *liveTables) adoptVersion() {
	switch {
	case lt.state != nil:
		lt.m.Mapper.Adopt(lt.state.Identity.Layout, lt.state.LayoutVersion)
	case lt.marker != nil:
		lt.m.Mapper.Adopt(lt.marker.Identity.Layout, lt.marker.LayoutVersion)
	default:
		lt.m.Mapper.Adopt("", 0)
	}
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

func refusePairing(next, format string, args ...any) error {
	return &tenants.Refusal{Gate: "pairing", Reason: fmt.Sprintf(format, args...), Next: next}
}

// pairing returns an error unless the target and the log belong together.
func (lt *liveTables) pairing() error {
	target := lt.cfg.Target.Name()
	switch {
	case lt.marker != nil && lt.state != nil && lt.marker.Identity.ID != lt.state.Identity.ID:
		return refusePairing("correct the configuration; a new migration needs a new target",
			"the target %s belongs to migration %q (id %s), not to this one (id %s)",
			target, lt.marker.Identity.Name, lt.marker.Identity.ID, lt.state.Identity.ID)
	case lt.marker != nil:
	case errors.Is(lt.noLog, control.ErrOldLog):
		return refusePairing("correct the configuration",
			"the control table is out of date, and the target %s has nothing to rebuild it from", target)
	case lt.state != nil && lt.targetUsed && lt.target != nil && lt.target.Family(meta.Family) == nil:
		return refusePairing("if this migration has finished, use that table, or give proxies `finished: true`",
			"the target %s holds rows and is part of no migration, so the control table may be out of date", target)
	case lt.state != nil && len(pick.Between(lt.state, tenants.RungReplicate, tenants.RungFinished)) > 0:
		const next = "restore that table; or roll every tenant back to pending, delete the target, and run "
		return refusePairing(next+suggest.Init.Line(lt.cfg),
			"the target %s was emptied, deleted or replaced after tenants were copied to it", target)
	case lt.targetUsed:
		return refusePairing("name a target that is empty or does not exist", "the target %s already holds rows", target)
	}
	return nil
}

// drift returns how the tables differ from what the log takes them to be, or nil.
func (lt *liveTables) drift() *tenants.Refusal {
	if lt.amends() {
		return lt.amendmentDrift()
	}
	actions, err := lt.requiredActions()
	if refusal, ok := errors.AsType[*tenants.Refusal](err); ok {
		return refusal
	}
	if err != nil {
		return &tenants.Refusal{Reason: err.Error(), Next: suggest.Doctor.Line(lt.cfg)}
	}
	actions = slices.DeleteFunc(actions, func(a action) bool { return a.optional })
	if len(actions) == 0 {
		return nil
	}
	return &tenants.Refusal{Reason: "init has yet to " + inWords(actions), Next: suggest.Init.Line(lt.cfg)}
}

// Drift reads the live tables, and returns their drift.
func (mgr *Manager) Drift(ctx context.Context) (*tenants.Refusal, error) {
	lt, err := mgr.readTables(ctx)
	if errors.Is(err, config.ErrInvalid) {
		return &tenants.Refusal{Reason: err.Error(), Next: suggest.Doctor.Line(mgr.cfg)}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("check the tables: %w", err)
	}
	return lt.drift(), nil
}

package protocol

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Translate returns the member that serves a finished migration from the target alone, and follows the table's
// revision until m is closed.
func (m *Migration) Translate(ctx context.Context, role follow.Role) (*Member, error) {
	definition, state, err := m.LoadFinished(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.Tables.ConfirmClusters(ctx, state); err != nil {
		return nil, err
	}
	m.formerly = strings.Fields(state.Identity.Formerly)
	if definition == nil && role == follow.ForApplication {
		if m.formerly, err = m.claimedNames(ctx); err != nil {
			return nil, err
		}
	}
	member, err := m.follow(ctx, state, role)
	if err != nil {
		return nil, err
	}
	m.lease = member.Lease
	m.Tables.WatchClusters(ctx)
	return member, nil
}

// follow returns a member that stays at a finished state, once the table's revision has been read.
func (m *Migration) follow(ctx context.Context, state *log.State, role follow.Role) (*Member, error) {
	if state.Identity.Layout == "" && m.Mapper.Layout.Identity() { // a plain table, which will never have a revision
		return m.Alone(state), m.Mapper.Follow(state)
	}
	if err := m.Follower.Begin(ctx, state, role); err != nil {
		return nil, err
	}
	if err := bt.Do(ctx, m.Config.LiveTiming().WriteTimeout, m.Follower.Refresh); err != nil {
		return nil, err
	}
	if err := m.Follower.Refusal(); err != nil {
		return nil, fmt.Errorf("%w: %s", config.ErrInvalid, bt.Message(err))
	}
	return m.Alone(state), nil
}

// LoadFinished returns the target's definition, and the state that stands in for the log. It fails unless the
// configuration describes that table. The definition is nil for a copy without a marker.
func (m *Migration) LoadFinished(ctx context.Context) (*marks.Definition, *log.State, error) {
	definition, err := marks.LoadDefinition(ctx, m.Tables.Target, m.Config.LiveTiming().WriteTimeout)
	if err != nil {
		return nil, nil, err
	}
	known := log.Snapshot{Protocol: log.Protocol2, Finished: true}
	switch {
	case definition == nil && m.Mapper.Names != nil:
		err = fmt.Errorf("%w: the file renames families, but %s has no marker that says so: remove `rename` if the "+
			"table has the application's names, or restore its family %s", config.ErrInvalid, m.Tables.Target.Name, meta.Family)
	case definition == nil && m.Mapper.Layout.Native():
		err = m.checkKeys(ctx)
	case !definition.Finished():
		err = fmt.Errorf("%w: it says `finished: true`, but the migration to %s has not finished: run `%s` first",
			config.ErrInvalid, m.Tables.Target.Name, suggest.Finish.Line(m.Config))
	default:
		err = m.checkMarker(definition.Marker)
		known = definition.Snapshot
		known.Families = definition.Revision.Families
	}
	if err != nil {
		return nil, nil, err
	}
	start := log.Entry{Seq: 1, Kind: log.KindRebuild, Protocol: known.Protocol, Snapshot: &known}
	state, err := new(log.State).Apply(start)
	return definition, state, err
}

func (m *Migration) checkMarker(marker *marks.Marker) error {
	identity, version, err := control.Identify(m.Config)
	if err != nil {
		return err
	}
	if marker.Identity.Layout != identity.Layout ||
		marker.Identity.Exclude != identity.Exclude || !m.Mapper.Layout.Supports(marker.LayoutVersion) {
		return fmt.Errorf("%w: %s was written with layout %q version %d and exclusions %q, not %q version %d and %q",
			config.ErrInvalid,
			m.Tables.Target.Name, marker.Identity.Layout, marker.LayoutVersion,
			marker.Identity.Exclude, identity.Layout, version, identity.Exclude)
	}
	if marker.Identity.Key != identity.Key { // the tenants that were skipped would be other rows
		return fmt.Errorf("%w: %s has the tenants of %q, not of %q",
			config.ErrInvalid, m.Tables.Target.Name, marker.Identity.Key, identity.Key)
	}
	return nil
}

// claimedNames returns the earlier names of a table without a marker. A translator must start without the source's
// instance, and without the right to read its claims.
func (m *Migration) claimedNames(ctx context.Context) ([]string, error) {
	apart := m.Config.Source.InstanceName() != m.Config.Target.InstanceName() ||
		m.Config.Source.Endpoint != m.Config.Target.Endpoint
	if apart {
		var cancel context.CancelFunc
		ctx, cancel = m.Tables.Promptly(ctx)
		defer cancel()
	}
	names, err := claim.Claims{Config: m.Config}.OwnNames(ctx)
	if err != nil && (apart || status.Code(err) == codes.PermissionDenied) {
		m.Config.Logger.WarnContext(ctx, "cannot tell whether the table had other names than the source's", "error", err)
		return nil, nil
	}
	return names, err
}

// NewWriter returns a writer for a member that [Migration.Translate] returned, whose requests nobody counts.
func (m *Migration) NewWriter(member *Member) *writer.Writer {
	observer := observe.New(&m.Config, m.Mapper.Tenants, evidence.NewRecorder(nil, ""))
	return writer.New(writer.Parts{
		Tables: m.Tables, Mapper: m.Mapper, Marks: m.Marks, Lease: member.Lease, Syncer: member.Syncer,
		Queue: rowsync.NewQueue(&m.Config, observer), Rungs: routing.NewIndex(m.Mapper.Tenants, nil),
		Health: &routing.Health{}, Observer: observer,
	})
}

// checkKeys stands in for the marker that a copy may lack: the target's rows must lie where the layout
// would put them. A wrong salt misplaces at least half; a few rows may be the application's own.
func (m *Migration) checkKeys(ctx context.Context) error {
	if m.Mapper.Layout.Identity() {
		return nil
	}
	keys, err := m.Tables.SampleKeys(ctx, m.Tables.Target, []row.Range{{}}, tables.FirstDataCell, tables.EveryKey)
	if err != nil {
		return err
	}
	misplaced := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		source, errSource := m.Mapper.Layout.Source(layout.Slot{Row: key})
		slot, errSlot := m.Mapper.Layout.Locate(source)
		return errSource == nil && errSlot == nil && slot.Row == key
	})
	if 4*len(misplaced) > len(keys) {
		return fmt.Errorf(
			"%w: %s was not written with layout %q: of %d sampled rows, %d are not where it would put them, such as %q",
			config.ErrInvalid, m.Tables.Target.Name, m.Mapper.Layout.Fingerprint(), len(keys), len(misplaced), misplaced[0])
	}
	return nil
}

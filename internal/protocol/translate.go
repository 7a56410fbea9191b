package protocol

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Translate returns the member that serves a finished migration from the target alone.
func (m *Migration) Translate(ctx context.Context) (*Member, error) {
	marker, snapshot, err := m.Pairing.ReadSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	identity, version, err := control.Identify(m.Config)
	if err != nil {
		return nil, err
	}
	known := log.Snapshot{Protocol: log.Protocol2, Finished: true}
	switch {
	case marker == nil && m.Mapper.Layout.Native():
		err = m.checkKeys(ctx)
	case marker == nil || !marker.Finished():
		err = fmt.Errorf("%w: it says `finished: true`, but the migration to %s has not finished: run `%s` first",
			config.ErrInvalid, m.Tables.Target.Name, suggest.Finish.Line(m.Config))
	case marker.Identity.Layout != identity.Layout ||
		marker.Identity.Exclude != identity.Exclude || marker.LayoutVersion != version:
		err = fmt.Errorf("%w: %s was written with layout %q version %d and exclusions %q, not %q version %d and %q",
			config.ErrInvalid,
			m.Tables.Target.Name, marker.Identity.Layout, marker.LayoutVersion,
			marker.Identity.Exclude, identity.Layout, version, identity.Exclude)
	case snapshot != nil:
		known = *snapshot
	default:
		known.Families.Schema = *marker.Schema
	}
	if err != nil {
		return nil, err
	}
	start := log.Entry{Seq: 1, Kind: log.KindRebuild, Protocol: known.Protocol, Snapshot: &known}
	state, err := new(log.State).Apply(start)
	if err != nil {
		return nil, err
	}
	if err := m.Tables.ConfirmClusters(ctx, state); err != nil {
		return nil, err
	}
	member := m.Alone(state)
	m.lease = member.Lease
	m.Tables.WatchClusters(ctx)
	return member, m.Mapper.Follow(state)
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

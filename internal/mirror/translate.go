package mirror

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Translate prepares the mirror to serve a finished migration from the target alone.
func (m *Mirror) Translate(ctx context.Context) error {
	marker, snapshot, err := m.ReadSnapshot(ctx)
	if err != nil {
		return err
	}
	identity, version, err := control.Identify(m.Config)
	if err != nil {
		return err
	}
	known := log.Snapshot{Finished: true}
	switch {
	case marker == nil && m.Layout.Native():
		err = m.checkKeys(ctx)
	case marker == nil || !marker.Finished():
		err = fmt.Errorf("%w: it says `finished: true`, but the migration to %s has not finished: run `migratectl finish` first",
			config.ErrInvalid, m.Target.Name)
	case marker.Identity.Layout != identity.Layout || marker.Identity.Exclude != identity.Exclude || marker.LayoutVersion != version:
		err = fmt.Errorf("%w: %s was written with layout %q version %d and exclusions %q, not %q version %d and %q", config.ErrInvalid,
			m.Target.Name, marker.Identity.Layout, marker.LayoutVersion, marker.Identity.Exclude, identity.Layout, version, identity.Exclude)
	case snapshot != nil:
		known = *snapshot
	default:
		known.Families.Schema = *marker.Schema
	}
	if err != nil {
		return err
	}
	state, err := new(log.State).Apply(log.Entry{Seq: 1, Kind: log.KindRebuild, Protocol: log.Protocol, Snapshot: &known})
	if err != nil {
		return err
	}
	if err := m.confirmClusters(ctx, state); err != nil {
		return err
	}
	m.Member = control.Alone(state, m.Config.Timing)
	m.watchClusters(ctx)
	return m.follow(state)
}

// checkKeys stands in for the marker that a copy may lack: the target's rows must lie where the layout
// would put them. A wrong salt misplaces at least half; a few rows may be the application's own.
func (m *Mirror) checkKeys(ctx context.Context) error {
	if m.Layout.Identity() {
		return nil
	}
	keys, err := m.sampleKeys(ctx, m.Target, []row.Range{{}}, firstDataCell, func(r row.Row) (string, bool) { return r.Key, true })
	if err != nil {
		return err
	}
	misplaced := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		source, errSource := m.Layout.Source(layout.Slot{Row: key})
		slot, errSlot := m.Layout.Locate(source)
		return errSource == nil && errSlot == nil && slot.Row == key
	})
	if 4*len(misplaced) > len(keys) {
		return fmt.Errorf("%w: %s was not written with layout %q: of %d sampled rows, %d are not where it would put them, such as %q",
			config.ErrInvalid, m.Target.Name, m.Layout.Fingerprint(), len(keys), len(misplaced), misplaced[0])
	}
	return nil
}

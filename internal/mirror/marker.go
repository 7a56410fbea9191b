package mirror

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// markerKey is the target row that says whose target it is. It has cells in the meta family only, so
// it would do no harm to share its key with a row of data.
const markerKey = "\x00btmigrate"

const markerFormat = 1

// IsMarker reports whether a target row describes the migration itself.
func IsMarker(key string) bool { return strings.HasPrefix(key, markerKey) }

// Marker pairs a target with its migration.
type Marker struct {
	Format        int              `json:"format"`
	Identity      tenants.Identity `json:"identity"`
	LayoutVersion int              `json:"layout_version,omitempty"`
	// Schema is the source's, for a translator. It is set when the migration has finished.
	Schema *row.Schema `json:"schema,omitempty"`
}

// Finished reports whether the marker's migration has ended.
func (k *Marker) Finished() bool { return k.Schema != nil }

// ReadMarker returns the target's marker, or nil if it has none.
func (m *Mirror) ReadMarker(ctx context.Context) (*Marker, error) {
	// No filter: naming the meta family could fail once finish has removed it.
	r, err := bt.Retry(ctx, m.Config.Timing.WriteTimeout, func(ctx context.Context) (row.Row, error) {
		return m.Target.Row(ctx, markerKey, nil)
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", m.Target.Name, err)
	}
	for _, c := range r.Cells {
		if c.Family == MetaFamily && string(c.Qualifier) == markerColumn {
			var marker Marker
			if json.Unmarshal(c.Value, &marker) != nil || marker.Format != markerFormat {
				return nil, fmt.Errorf("read the marker of %s: %w", m.Target.Name, errMeta)
			}
			return &marker, nil
		}
	}
	return nil, nil
}

// WriteMarker marks the target as belonging to the migration in state. Unless replace is set, it
// leaves a marker that is already there.
func (m *Mirror) WriteMarker(ctx context.Context, state *tenants.State, replace bool) error {
	marker := Marker{Format: markerFormat, Identity: state.Identity, LayoutVersion: state.LayoutVersion}
	if state.Finished() {
		marker.Schema = &state.Schema
	}
	value, err := json.Marshal(marker)
	if err != nil {
		return err
	}
	set := []*pb.Mutation{bt.Set(MetaFamily, []byte(markerColumn), 0, value)}
	write := bt.Write{Kind: bt.Conditional, Key: markerKey, Predicate: bt.Column(MetaFamily, markerColumn), Else: set}
	if replace {
		write.Mutations = set
	}
	return bt.Do(ctx, m.Config.Timing.WriteTimeout, func(ctx context.Context) error { return m.Target.Apply(ctx, write).Err })
}

// Translate prepares the mirror to serve a finished migration from the target alone.
func (m *Mirror) Translate(ctx context.Context) error {
	marker, err := m.ReadMarker(ctx)
	if err != nil {
		return err
	}
	identity, version, err := control.Identify(m.Config)
	if err != nil {
		return err
	}
	var schema row.Schema
	switch {
	case marker == nil && m.Layout.Native(): // finish removed it with the meta family
	case marker == nil || !marker.Finished():
		return fmt.Errorf("%w: it says `finished: true`, but the migration to %s has not finished: run `migratectl finish` first",
			config.ErrInvalid, m.Target.Name)
	case marker.Identity.Layout != identity.Layout || marker.Identity.Exclude != identity.Exclude || marker.LayoutVersion != version:
		return fmt.Errorf("%w: %s was written with layout %q version %d and exclusions %q, not %q version %d and %q", config.ErrInvalid,
			m.Target.Name, marker.Identity.Layout, marker.LayoutVersion, marker.Identity.Exclude, identity.Layout, version, identity.Exclude)
	default:
		schema = *marker.Schema
		if err := m.setSchema(schema, nil); err != nil {
			return err
		}
	}
	state, err := new(tenants.State).Apply(
		tenants.Entry{Seq: 1, Kind: tenants.KindInit, Identity: &identity, Schema: &schema},
		tenants.Entry{Seq: 2, Kind: tenants.KindFinish},
	)
	m.Member = control.Alone(state, m.Config.Timing)
	return err
}

// A stray is a key that does not fit the template, and so stays in the source, but lies among one
// tenant's rows: "acme#settings" under "{tenant}#{user}#{period}". A scan of that tenant must then
// read the source as well. A mark on the target says so, and is made before the stray is written.
func strayKey(tenant string) string {
	return fmt.Sprintf("%s/%016x", markerKey, xxhash.Sum64String(tenant))
}

// MarkStray makes one attempt to mark the tenant, if any, among whose rows key lies.
func (m *Mirror) MarkStray(ctx context.Context, key string) error {
	tenant, ok := m.Tenants.OfPrefix(key)
	if !ok {
		return nil
	}
	return m.Target.Mutate(ctx, strayKey(tenant), bt.Set(MetaFamily, []byte(strayColumn), 0, []byte{metaFormat}))
}

// HasStrays reports whether the source may hold strays among a tenant's rows.
func (m *Mirror) HasStrays(ctx context.Context, tenant string, opts bt.ReadOptions) (has bool, err error) {
	read := bt.Read{Ranges: []row.Range{row.Point(strayKey(tenant))}, Filter: bt.Column(MetaFamily, strayColumn), ReadOptions: opts}
	err = m.Target.Each(ctx, read, func(row.Row) error {
		has = true
		return nil
	})
	return has, err
}

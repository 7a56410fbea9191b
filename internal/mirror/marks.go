package mirror

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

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
func (m *Mirror) HasStrays(ctx context.Context, tenant string, q Query) (has bool, err error) {
	read := bt.Read{Ranges: []row.Range{row.Point(strayKey(tenant))}, Filter: bt.Column(MetaFamily, strayColumn), ReadOptions: q.ReadOptions}
	err = cmp.Or(q.Via, m.Target).Each(ctx, read, func(row.Row) error {
		has = true
		return nil
	})
	return has, err
}

// raise makes one attempt to put a cell of that timestamp into a meta column, of which only the newest
// cell counts. So the figure that it stands for never falls, in whatever order requests land.
func (m *Mirror) raise(ctx context.Context, key, column string, timestamp int64, note string) error {
	return m.Target.Mutate(ctx, key,
		bt.DeleteColumn(MetaFamily, []byte(column), 0, timestamp),
		bt.Set(MetaFamily, []byte(column), timestamp, append([]byte{metaFormat}, note...)))
}

func (m *Mirror) newest(ctx context.Context, key string) ([]row.Cell, error) {
	r, err := bt.Retry(ctx, m.Config.Timing.WriteTimeout, func(ctx context.Context) (row.Row, error) {
		return m.Target.Row(ctx, key, bt.Chain(anyMeta, bt.Latest))
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", m.Target.Name, err)
	}
	if slices.ContainsFunc(r.Cells, func(c row.Cell) bool { return len(c.Value) == 0 || c.Value[0] != metaFormat }) {
		return nil, errMeta
	}
	return r.Cells, nil
}

// A late write is one that the check of the rows before finishing may have missed, and must not: that of
// a key which fits no tenant, or one that makes a clean row dirty. Its mark is made before it is sent, so
// the mark stands whatever becomes of the member.
const lateKey = markerKey + "/late"

// Late is the last such write of one kind.
type Late struct {
	Key string
	// Unfit tells a key that fits no tenant from a row that was made dirty.
	Unfit bool
	// Until is when it can no longer land.
	Until time.Time
}

// MarkLate makes one attempt to mark a late write, which is to be made as part of flight. Until everyone
// is at stop-write no mark is needed, as the check waits for the flight itself.
func (m *Mirror) MarkLate(ctx context.Context, flight control.Flight, key string) error {
	if flight.Rung(tenants.Everyone) < tenants.RungStopWrite {
		return nil
	}
	until := m.Config.Now().Add(time.Until(flight.Deadline) + m.Config.Timing.Grace)
	column := unfitColumn
	if _, fits := m.Tenants.Of(key); fits {
		column = dirtiedColumn
	}
	return m.raise(ctx, lateKey, column, (until.UnixMilli()+1)*1000, key)
}

// LastLate returns the last late write of each kind.
func (m *Mirror) LastLate(ctx context.Context) (writes []Late, err error) {
	cells, err := m.newest(ctx, lateKey)
	for _, c := range cells {
		writes = append(writes, Late{
			Key: string(c.Value[1:]), Unfit: string(c.Qualifier) == unfitColumn, Until: time.UnixMicro(c.Timestamp),
		})
	}
	return writes, err
}

// A family's lead is how far in the future the application stamps its cells, as it may to set their
// expiry. Only a timestamp beyond that shows that a cell was written after a given moment.
const leadsKey = markerKey + "/leads"

// NoteLeads makes one attempt to tell the target of any lead in cells that it may not know of.
func (m *Mirror) NoteLeads(ctx context.Context, cells []row.Cell) error {
	now, grace := m.Config.Now().UnixMicro(), m.Config.Timing.Grace.Microseconds()
	for i := range cells {
		c := &cells[i]
		if c.Timestamp <= now+grace {
			continue
		}
		// Rounding up to a power of two, of at most 139 years, keeps the writes few.
		lead := int64(1000) << min(bits.Len64(uint64(c.Timestamp-now)/1000), 42)
		if known, ok := m.leads.Load(c.Family); ok && known.(int64) >= lead {
			continue
		}
		if err := m.raise(ctx, leadsKey, aheadPrefix+c.Family, lead, ""); err != nil {
			return err
		}
		m.leads.Store(c.Family, lead)
	}
	return nil
}

// Leads returns the lead of each family that has one.
func (m *Mirror) Leads(ctx context.Context) (map[string]time.Duration, error) {
	cells, err := m.newest(ctx, leadsKey)
	leads := map[string]time.Duration{}
	for _, c := range cells {
		leads[strings.TrimPrefix(string(c.Qualifier), aheadPrefix)] = time.Duration(c.Timestamp) * time.Microsecond
	}
	return leads, err
}

package marks

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// A late write is one that the check of the rows before finishing may have missed, and must not: that of
// a key which fits no tenant, or one that makes a clean row dirty. Its mark is made before it is sent, so
// the mark stands whatever becomes of the member.
//
// The table has one row of such marks. Each tenant has its own too, beside the mark of its strays, so that it can
// finish whatever the others are writing.
const lateKey = meta.MarkerKey + "/late"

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
func (s *Store) MarkLate(ctx context.Context, flight control.Flight, key string) error {
	if flight.Rung(tenants.Everyone) < tenants.RungStopWrite {
		return nil
	}
	return s.markLateIn(ctx, lateKey, flight, key)
}

// MarkLateFor is [Store.MarkLate] for the check of the one tenant among whose rows key lies.
func (s *Store) MarkLateFor(ctx context.Context, flight control.Flight, tenant, key string) error {
	if tenant == tenants.Everyone || flight.Rung(tenant) != tenants.RungStopWrite {
		return nil
	}
	return s.markLateIn(ctx, meta.StrayKey(tenant), flight, key)
}

func (s *Store) markLateIn(ctx context.Context, markRow string, flight control.Flight, key string) error {
	until := s.cfg.Now().Add(time.Until(flight.Deadline) + s.cfg.LiveTiming().Grace)
	column := meta.UnfitColumn
	if _, fits := s.tenants.Of(key); fits {
		column = meta.DirtiedColumn
	}
	return s.raise(ctx, markRow, column, (until.UnixMilli()+1)*1000, key)
}

func lateOf(c row.Cell) Late {
	return Late{
		Key: string(c.Value[1:]), Unfit: string(c.Qualifier) == meta.UnfitColumn, Until: time.UnixMicro(c.Timestamp),
	}
}

// LastLate returns the last late write of each kind.
func (s *Store) LastLate(ctx context.Context) (writes []Late, err error) {
	cells, err := s.newest(ctx, lateKey)
	for _, c := range cells {
		writes = append(writes, lateOf(c))
	}
	return writes, err
}

// TenantMarks is what the target has been told of one tenant.
type TenantMarks struct {
	// Strays means that the source may hold strays among its rows.
	Strays bool
	// Late holds its last late write of each kind.
	Late []Late
}

// OfTenants returns the marks of those tenants that have any.
func (s *Store) OfTenants(ctx context.Context, names []string) (map[string]TenantMarks, error) {
	found := map[string]TenantMarks{}
	if len(names) == 0 {
		return found, nil
	}
	byRow := map[string][]string{}
	var rows []row.Range
	for _, name := range names {
		key := meta.StrayKey(name)
		byRow[key] = append(byRow[key], name)
		rows = append(rows, row.Point(key))
	}
	read := bt.Read{Ranges: row.Merge(rows), Filter: bt.Chain(meta.Any, bt.Latest), ReadOptions: s.tables.Patient()}
	err := s.tables.Target.Each(ctx, read, func(r row.Row) error {
		if slices.ContainsFunc(r.Cells, malformed) {
			return meta.ErrMalformed
		}
		var marks TenantMarks
		for _, c := range r.Cells {
			switch string(c.Qualifier) {
			case meta.StrayColumn:
				marks.Strays = true
			case meta.UnfitColumn, meta.DirtiedColumn:
				marks.Late = append(marks.Late, lateOf(c))
			}
		}
		for _, name := range byRow[r.Key] {
			found[name] = marks
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.tables.Target.Name, err)
	}
	return found, nil
}

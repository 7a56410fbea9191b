package marks

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Store reads and writes the marks of one target. It is safe for concurrent use.
type Store struct {
	cfg     *config.Config
	tables  *tables.Tables
	tenants *tenants.Resolver
	known   atomic.Pointer[known]
}

// known is what the target is known to hold, since the entry that last had it cleared.
type known struct {
	stopSeq int64
	stopped bool
	strays  sync.Map // tenants that are marked
	leads   sync.Map // by family, the lead that it has been told of
}

// NewStore returns the marks of a migration's target.
func NewStore(t *tables.Tables, r *tenants.Resolver) *Store {
	s := &Store{cfg: &t.Config, tables: t, tenants: r}
	s.known.Store(&known{})
	return s
}

// Follow forgets the marks when an amendment or an abort begins, and again when it ends: a request from before
// may have come upon one that was yet to be cleared.
func (s *Store) Follow(state *log.State) {
	if k := s.known.Load(); k.stopSeq != state.StopSeq || k.stopped != state.Stopped() {
		s.known.Store(&known{stopSeq: state.StopSeq, stopped: state.Stopped()})
	}
}

// MarkStray makes one attempt to mark the tenant, if any, among whose rows key lies.
func (s *Store) MarkStray(ctx context.Context, key string) error {
	tenant, ok := s.tenants.OfPrefix(key)
	if !ok {
		return nil
	}
	return s.tables.Target.Mutate(ctx, meta.StrayKey(tenant),
		bt.Set(meta.Family, []byte(meta.StrayColumn), 0, []byte{meta.Format}))
}

// MarkStrayOnce is [Store.MarkStray], unless this process knows of the tenant's mark.
func (s *Store) MarkStrayOnce(ctx context.Context, key string) error {
	tenant, _ := s.tenants.OfPrefix(key)
	if s.KnownStrays(tenant) {
		return nil
	}
	k := s.known.Load()
	err := s.MarkStray(ctx, key)
	if err == nil {
		k.strays.Store(tenant, true)
	}
	return err
}

// KnownStrays reports whether this process knows that a tenant is marked.
func (s *Store) KnownStrays(tenant string) bool {
	_, marked := s.known.Load().strays.Load(tenant)
	return marked
}

// HasStrays reports whether the source may hold strays among a tenant's rows. via is the target.
func (s *Store) HasStrays(
	ctx context.Context, tenant string, via *bt.Table, opts bt.ReadOptions,
) (has bool, err error) {
	if s.KnownStrays(tenant) {
		return true, nil
	}
	read := bt.Read{Ranges: []row.Range{row.Point(meta.StrayKey(tenant))}, Filter: bt.Column(meta.Family,
		meta.StrayColumn), ReadOptions: opts}
	k := s.known.Load()
	err = via.Each(ctx, read, func(row.Row) error {
		has = true
		k.strays.Store(tenant, true)
		return nil
	})
	return has, err
}

// raise makes one attempt to put a cell of that timestamp into a meta column, of which only the newest
// cell counts. So the figure that it stands for never falls, in whatever order requests land.
func (s *Store) raise(ctx context.Context, key, column string, timestamp int64, note string) error {
	return s.tables.Target.Mutate(ctx, key,
		bt.DeleteColumn(meta.Family, []byte(column), 0, timestamp),
		bt.Set(meta.Family, []byte(column), timestamp, append([]byte{meta.Format}, note...)))
}

func (s *Store) newest(ctx context.Context, key string) ([]row.Cell, error) {
	r, err := bt.Retry(ctx, s.cfg.LiveTiming().WriteTimeout, func(ctx context.Context) (row.Row, error) {
		return s.tables.Target.Row(ctx, key, bt.Chain(meta.Any, bt.Latest))
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.tables.Target.Name, err)
	}
	if slices.ContainsFunc(r.Cells, malformed) {
		return nil, meta.ErrMalformed
	}
	return r.Cells, nil
}

func malformed(c row.Cell) bool { return len(c.Value) == 0 || c.Value[0] != meta.Format }

// A family's lead is how far in the future the application stamps its cells, as it may to set their
// expiry. Only a timestamp beyond that shows that a cell was written after a given moment.
const leadsKey = meta.MarkerKey + "/leads"

// NoteLeads makes one attempt to tell the target of any lead in cells that it may not know of.
func (s *Store) NoteLeads(ctx context.Context, cells []row.Cell) error {
	now := s.cfg.Now().UnixMicro()
	grace := s.cfg.LiveTiming().Grace.Microseconds()
	k := s.known.Load()
	for i := range cells {
		c := &cells[i]
		if c.Timestamp <= now+grace {
			continue
		}
		// Rounding up to a power of two, of at most 139 years, keeps the writes few.
		lead := int64(1000) << min(bits.Len64(uint64(c.Timestamp-now)/1000), 42)
		if told, ok := k.leads.Load(c.Family); ok && told.(int64) >= lead {
			continue
		}
		if err := s.raise(ctx, leadsKey, meta.AheadPrefix+c.Family, lead, ""); err != nil {
			return err
		}
		k.leads.Store(c.Family, lead)
	}
	return nil
}

// Leads returns the lead of each family that has one.
func (s *Store) Leads(ctx context.Context) (map[string]time.Duration, error) {
	cells, err := s.newest(ctx, leadsKey)
	leads := map[string]time.Duration{}
	for _, c := range cells {
		leads[strings.TrimPrefix(string(c.Qualifier), meta.AheadPrefix)] = time.Duration(c.Timestamp) * time.Microsecond
	}
	return leads, err
}

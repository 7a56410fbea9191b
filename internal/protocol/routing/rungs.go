package routing

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// RungSet has a bit for each rung.
type RungSet uint8

// Only returns the set of one rung.
func Only(r tenants.Rung) RungSet { return 1 << r }

// Has reports whether s holds r.
func (s RungSet) Has(r tenants.Rung) bool { return s&Only(r) != 0 }

// Any reports whether s holds a rung from low to high inclusive.
func (s RungSet) Any(low, high tenants.Rung) bool { return s>>low<<low<<(7-high) != 0 }

// RungMap says which rungs a range of keys can hold, at one state of the log.
type RungMap struct {
	seq int64
	// All holds the rungs of the whole table.
	All      RungSet
	everyone RungSet
	// placed holds the tenants that stand apart from everyone, in key order. It is used only if
	// the tenant leads the key.
	placed []placedTenant
	leads  bool
}

type placedTenant struct {
	keys row.Range
	rung tenants.Rung
}

// Index keeps the [RungMap] of the latest state. It is safe for concurrent use.
type Index struct {
	tenants *tenants.Resolver
	control *control.Control
	last    atomic.Pointer[RungMap]
}

// NewIndex returns the index of a migration.
func NewIndex(r *tenants.Resolver, c *control.Control) *Index { return &Index{tenants: r, control: c} }

// At returns the map of a state. It is computed once, by the first request that spans tenants.
func (x *Index) At(state *log.State) *RungMap {
	if c := x.last.Load(); c != nil && c.seq == state.Seq {
		return c
	}
	c := &RungMap{seq: state.Seq, everyone: Only(state.Rung(tenants.Everyone)), leads: true}
	for tenant, standing := range state.All() {
		c.All |= Only(standing.Rung)
		if c.everyone.Has(standing.Rung) || !c.leads {
			continue
		}
		var keys row.Range
		keys, c.leads = x.tenants.Range(tenant)
		c.placed = append(c.placed, placedTenant{keys: keys, rung: standing.Rung})
	}
	slices.SortFunc(c.placed, func(a, b placedTenant) int { return strings.Compare(a.keys.Start, b.keys.Start) })
	x.last.Store(c)
	return c
}

// Within returns the rungs that keys in r can have.
func (c *RungMap) Within(r row.Range) RungSet {
	if !c.leads {
		return c.All
	}
	i, _ := slices.BinarySearchFunc(c.placed, r.Start, func(p placedTenant, key string) int {
		return strings.Compare(p.keys.Start, key)
	})
	set := c.everyone
	for _, p := range c.placed[max(0, i-1):] {
		if set == c.All || (r.End != "" && p.keys.Start >= r.End) {
			break
		}
		if !p.keys.Intersect(r).Empty() {
			set |= Only(p.rung)
		}
	}
	return set
}

// CheckLayout refuses to serve with an old layout once a tenant depends on the target, which can
// happen only if this proxy was evicted while alive.
func (x *Index) CheckLayout(look control.Look) error {
	if look.Outdated && x.At(look.State).All.Any(tenants.RungVerify, tenants.RungFinished) {
		return bt.Refusal(x.control.CheckLayout(look.State))
	}
	return nil
}

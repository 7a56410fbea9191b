package dualwrite

import (
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// rungSet has a bit for each rung.
type rungSet uint8

func only(r tenants.Rung) rungSet { return 1 << r }

func (s rungSet) has(r tenants.Rung) bool { return s&only(r) != 0 }

// any reports whether s holds a rung from low to high inclusive.
func (s rungSet) any(low, high tenants.Rung) bool { return s>>low<<low<<(7-high) != 0 }

// census says which rungs a range of keys can hold, at one state of the log.
type census struct {
	seq      int64
	all      rungSet
	everyone rungSet
	// placed holds the tenants that stand apart from everyone, in key order. It is used only if
	// the tenant leads the key.
	placed []placedTenant
	leads  bool
}

type placedTenant struct {
	keys row.Range
	rung tenants.Rung
}

// censusOf is computed once for each state, by the first request that spans tenants.
func (e *engine) censusOf(state *log.State) *census {
	if c := e.census.Load(); c != nil && c.seq == state.Seq {
		return c
	}
	c := &census{seq: state.Seq, everyone: only(state.Rung(tenants.Everyone)), leads: true}
	for tenant, standing := range state.All() {
		if c.all |= only(standing.Rung); c.everyone.has(standing.Rung) || !c.leads {
			continue
		}
		var keys row.Range
		keys, c.leads = e.Tenants.Range(tenant)
		c.placed = append(c.placed, placedTenant{keys: keys, rung: standing.Rung})
	}
	slices.SortFunc(c.placed, func(a, b placedTenant) int { return strings.Compare(a.keys.Start, b.keys.Start) })
	e.census.Store(c)
	return c
}

func (c *census) within(r row.Range) rungSet {
	if !c.leads {
		return c.all
	}
	i, _ := slices.BinarySearchFunc(c.placed, r.Start, func(p placedTenant, key string) int { return strings.Compare(p.keys.Start, key) })
	set := c.everyone
	for _, p := range c.placed[max(0, i-1):] {
		if set == c.all || (r.End != "" && p.keys.Start >= r.End) {
			break
		}
		if !p.keys.Intersect(r).Empty() {
			set |= only(p.rung)
		}
	}
	return set
}

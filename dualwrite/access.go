package dualwrite

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/tenants"
)

// access is how the requests of callers with one app profile reach the tables. Writes of tenants in
// migration are not among them: those always use the configured profiles, as the protocol does.
type access struct {
	// own is the source under the caller's own profile, for requests that concern only pending tenants.
	own *bt.Table
	// source and target serve its other reads, which are as consistent as those profiles make them.
	source, target *bt.Table
	// health is the target's through that profile, which may be of low priority or in another cluster.
	health *routing.Health
	wrote  atomic.Bool
}

// maxCallers bounds the app profiles that a proxy keeps track of.
const maxCallers = 64

// accesses holds an access for each app profile that callers have asked for.
type accesses struct {
	configured *access
	mu         sync.Mutex
	others     atomic.Pointer[map[string]*access] // replaced, never modified
}

func (e *engine) newAccess(caller string) *access {
	profiles, own := e.cfg.ReadProfileOf(caller), cmp.Or(caller, e.cfg.Source.AppProfile)
	if slices.ContainsFunc(e.migration.Formerly(), e.isElsewhere) { // the caller's profile may be another instance's
		mapped := e.cfg.ReadProfiles[cmp.Or(own, "default")]
		profiles.Source = cmp.Or(mapped.Source, e.cfg.Source.AppProfile)
		profiles.Target = cmp.Or(mapped.Target, e.cfg.Target.AppProfile)
		own = e.cfg.Source.AppProfile
	}
	a := &access{
		own:    e.tables.Own().WithProfile(own),
		source: e.tables.Source.WithProfile(profiles.Source),
		target: e.tables.Target.WithProfile(profiles.Target),
		health: &e.health,
	}
	if a.target != e.tables.Target {
		a.health = &routing.Health{}
	}
	return a
}

func (e *engine) isElsewhere(table string) bool {
	return tableNamed(table).InstanceName() != e.cfg.Source.InstanceName()
}

func (e *engine) accessOf(caller string) *access {
	all := &e.accesses
	if caller == "" || caller == e.cfg.Source.AppProfile {
		return all.configured
	}
	if a := (*all.others.Load())[caller]; a != nil {
		return a
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	others := maps.Clone(*all.others.Load())
	a := cmp.Or(others[caller], e.newAccess(caller))
	if len(others) < maxCallers && len(caller) <= maxProfileID {
		others[caller] = a
		all.others.Store(&others)
	}
	return a
}

// writerAccess is accessOf for a caller that writes.
func (e *engine) writerAccess(caller string) *access {
	a := e.accessOf(caller)
	if !a.wrote.Load() {
		a.wrote.Store(true)
	}
	return a
}

const maxProfileID = 50

// callerProfiles lists the app profiles that callers read through, for the gates to check.
func (e *engine) callerProfiles() (uses []tenants.ProfileUse) {
	all := maps.Clone(*e.accesses.others.Load())
	all[cmp.Or(e.cfg.Source.AppProfile, "default")] = e.accesses.configured
	for _, caller := range slices.Sorted(maps.Keys(all)) {
		a := all[caller]
		if a.source != e.tables.Source {
			uses = append(uses, tenants.ProfileUse{
				Table: tenants.SourceTable, Profile: a.source.Profile, Caller: caller, Writes: a.wrote.Load(),
			})
		}
		if a.target != e.tables.Target {
			uses = append(uses, tenants.ProfileUse{
				Table: tenants.TargetTable, Profile: a.target.Profile, Caller: caller, Writes: a.wrote.Load(),
			})
		}
	}
	return uses
}

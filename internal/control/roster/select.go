package roster

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Place returns where a tenant stands in line, from 0 up to but not including 100. A percentage takes
// the tenants whose place is below it, so a smaller one lies inside a larger, and no tenant's answer
// depends on who else exists. The migration's name keeps one tenant from always going first.
//
// It must never change: a rollout in progress would pick other tenants.
func Place(migration, tenant string) float64 {
	return float64(xxhash.Sum64String(migration+"\x00"+tenant)>>16) / (1 << 48) * 100
}

// Filter narrows a list of tenants. The zero Filter keeps all.
type Filter struct {
	// Stages keeps tenants that are in one of them.
	Stages []tenants.Stage
	// Percent keeps tenants by their [Place].
	Percent float64
	// Except drops tenants by name.
	Except map[string]bool
}

// Admits reports whether tenants at a stage can pass.
func (f Filter) Admits(stage tenants.Stage) bool {
	return len(f.Stages) == 0 || slices.Contains(f.Stages, stage)
}

// Apply returns those of names that pass.
func (f Filter) Apply(state *log.State, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return f.Except[name] || !f.Admits(state.Rung(name).Stage()) || (f.Percent > 0 && Place(state.Identity.Name, name) >= f.Percent)
	})
}

package roster

import (
	"github.com/cespare/xxhash/v2"
)

// Place returns where a tenant stands in line, from 0 up to but not including 100. A percentage takes
// the tenants whose place is below it, so a smaller one lies inside a larger, and no tenant's answer
// depends on who else exists. The migration's name keeps one tenant from always going first.
//
// It must never change: a rollout in progress would pick other tenants.
func Place(migration, tenant string) float64 {
	return float64(xxhash.Sum64String(migration+"\x00"+tenant)>>16) / (1 << 48) * 100
}

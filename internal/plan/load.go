package plan

import (
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/tenants"
)

// Hours returns how long a job takes to read s if it keeps to a rate.
func (s Size) Hours(rate job.Rate) (hours float64) {
	if rate.Rows > 0 {
		hours = s.Rows / rate.Rows / 3600
	}
	if rate.Bytes > 0 {
		hours = max(hours, s.Bytes/rate.Bytes/3600)
	}
	return hours
}

// LeastHours returns the least time from replicate to stop-write, when one pass over the rows takes
// pass hours. The first sweep runs during the soak, but the final one only after the final soak.
func LeastHours(pass float64, gates config.Gates) float64 {
	return pass + max(pass, gates.Soak.Hours()) + gates.FinalSoak.Hours() + pass
}

// Load is operations a second.
type Load struct {
	Stage  tenants.Stage `json:"stage"`
	Reads  float64       `json:"reads"`
	Writes float64       `json:"writes"`
}

// Added returns the most that dual writing adds, on both tables together, to an application's
// writes and reads a second, when a share of those reads is shadowed.
//
// A write's sync reads both tables and makes one conditional write; writes to one row that come
// close together share a sync. From verify on a write also leaves an intent, and a shadow read
// reads both tables.
func Added(writes, reads, shadowed float64) []Load {
	verifying := 2*writes + 2*reads*shadowed
	return []Load{
		{Stage: tenants.Replicate, Reads: 2 * writes, Writes: writes},
		{Stage: tenants.Verify, Reads: verifying, Writes: 2 * writes},
		{Stage: tenants.SwitchRead, Reads: verifying, Writes: 2 * writes},
	}
}

package status

import (
	"github.com/btmigrate/btmigrate/tenants"
)

// Health says whether a member is doing its part.
type Health string

// The kinds of health.
const (
	Live     Health = "live"
	Silent   Health = "silent"   // its lease has run out: it is dead, or cut off from the control table
	Leaving  Health = "leaving"  // it has stopped, and its last writes may still land
	Outdated Health = "outdated" // it has an earlier file or layout version, and must be replaced
)

// Member is a member as the log and the clock show it.
type Member struct {
	tenants.Member
	Health Health `json:"health"`
	// Lag counts the log's entries that it has not acknowledged.
	Lag int64 `json:"lag"`
}

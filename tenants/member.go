package tenants

import "time"

// Role says what a member does.
type Role string

// The roles.
const (
	Proxy  Role = "proxy"
	Worker Role = "worker"
)

// Member is what a running proxy or job worker last told the control table about itself.
type Member struct {
	ID      string    `json:"id"`
	Role    Role      `json:"role"`
	Service string    `json:"service,omitempty"`
	Version string    `json:"version,omitempty"`
	Host    string    `json:"host,omitempty"`
	Started time.Time `json:"started"`
	// Protocol is the latest that it speaks. Zero stands for 1.
	Protocol int `json:"protocol,omitempty"`
	// Profiles lists the app profiles that it uses.
	Profiles []ProfileUse `json:"profiles,omitempty"`
	// Seen is when it last began to renew its lease, by its own clock.
	Seen time.Time `json:"seen"`
	// Read is the entry up to which it has read the log. It uses no answer of the target's that
	// was routed by an earlier one before a rollback.
	Read int64 `json:"read"`
	// Ack is the entry up to which it has read the log, with no older write in flight.
	Ack int64 `json:"ack"`
	// Lapsed is when it was last without its lease, and so may have written to the source for
	// tenants that had since moved on.
	Lapsed time.Time `json:"lapsed,omitzero"`
	// Outdated means that it has an earlier file or another version of the layout, and must be replaced.
	Outdated bool `json:"outdated,omitempty"`
	// Astray means that the control table no longer holds the log that it has been following.
	Astray bool `json:"astray,omitempty"`
	// Unreported means that it has evidence which it cannot write to the control table.
	Unreported bool `json:"unreported,omitempty"`
	// SyncLag is how long its oldest queued sync had waited.
	SyncLag time.Duration `json:"sync_lag,omitempty"`
	// Lease, WriteTimeout and MaxStale are the longest that it goes by until it is next seen.
	Lease        time.Duration `json:"lease,omitempty"`
	WriteTimeout time.Duration `json:"write_timeout,omitempty"`
	MaxStale     time.Duration `json:"max_stale,omitempty"`
	// LeavesAt is set once it has stopped with writes of unknown outcome, none of which can land after this.
	LeavesAt time.Time `json:"leaves_at,omitzero"`
	// Left means that it has deregistered, or was evicted.
	Left bool `json:"left,omitempty"`
}

// Table names one of a migration's tables. The journal goes with the control table.
type Table string

// The tables.
const (
	SourceTable  Table = "source"
	TargetTable  Table = "target"
	ControlTable Table = "control"
)

// ProfileUse is an app profile that a member sends requests through.
type ProfileUse struct {
	Table   Table  `json:"table"`
	Profile string `json:"profile"`
	// Caller is set if it carries only the reads of callers that ask for that profile. Writes then says
	// whether such a caller has also written.
	Caller string `json:"caller,omitempty"`
	Writes bool   `json:"writes,omitempty"`
}

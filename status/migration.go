// Package status has the types in which package cutover reports on a migration: where the [Migration] and each
// [Tenant] stand, doctor's [Check], and the [Inspection] of a row. Nothing here does any I/O.
package status

import (
	"time"

	"github.com/btmigrate/btmigrate/tenants"
)

// Migration is where a migration stands. Durations are nanoseconds in JSON.
type Migration struct {
	Migration string `json:"migration"`
	Source    string `json:"source"`
	Target    string `json:"target"`
	Layout    string `json:"layout"`
	// Time is when it was read, and Seq the last entry of the log by then.
	Time time.Time `json:"time"`
	Seq  int64     `json:"seq"`
	// Finished means that the migration has ended.
	Finished bool `json:"finished"`
	// Next is set when the step that remains is the whole migration's, not a tenant's.
	Next string `json:"next,omitempty"`
	// Warnings are what deserves a look even where no gate is shut by it.
	Warnings []string `json:"warnings"`

	// Drift says how the live tables differ from what the log takes them to be.
	Drift string `json:"drift,omitempty"`

	// Progress is nil if only some tenants were asked about.
	Progress *Progress `json:"progress,omitempty"`

	// Stages counts Tenants by stage, and Groups by what holds them up, worst first.
	Stages []StageCount `json:"stages"`
	Groups []Group      `json:"groups"`
	// Tenants is sorted by id.
	Tenants []Tenant `json:"tenants"`
	// Everyone is where the tenants stand that the log does not name.
	Everyone Tenant `json:"everyone"`

	Members []Member `json:"members"`
	Journal Journal  `json:"journal"`
	// Jobs lists the unfinished jobs and the latest that have ended, newest first.
	Jobs []Job `json:"jobs"`
	// Exclusions is nil if the migration leaves nothing out.
	Exclusions *Exclusions `json:"exclusions,omitempty"`
}

// StageCount is how many tenants are at a stage.
type StageCount struct {
	Stage   tenants.Stage `json:"stage"`
	Tenants int           `json:"tenants"`
}

// Journal is how many rows await repair because the target would not take their intent.
type Journal struct {
	Rows int `json:"rows"`
	// Capped means that counting stopped at Rows.
	Capped bool `json:"capped,omitempty"`
	// Error says why the journal could not be counted.
	Error string `json:"error,omitempty"`
}

// Exclusions is what a migration leaves out, and who still uses it.
type Exclusions struct {
	Families []string  `json:"families,omitempty"`
	Columns  []string  `json:"columns,omitempty"`
	Keys     []string  `json:"keys,omitempty"`
	Before   time.Time `json:"before,omitzero"`
	// Rows, Cells and Bytes are what the backfills on record have left out. Rows counts whole rows.
	Rows  int64 `json:"rows"`
	Cells int64 `json:"cells"`
	Bytes int64 `json:"bytes"`
	// ReadBy and WrittenBy list the tenants whose requests have touched it. [tenants.Everyone] also
	// stands for requests that concern no one tenant.
	ReadBy    []string `json:"read_by"`
	WrittenBy []string `json:"written_by"`
}

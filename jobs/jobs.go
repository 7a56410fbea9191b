// Package jobs has what backfills, sweeps, audits and resets share.
package jobs

// Kind says what a job does.
type Kind string

// The kinds of job.
const (
	Backfill Kind = "backfill"
	Sweep    Kind = "sweep"
	Audit    Kind = "audit" // the check before a migration is finished
	Reset    Kind = "reset"
)

// Kinds lists every kind.
func Kinds() []Kind { return []Kind{Backfill, Sweep, Audit, Reset} }

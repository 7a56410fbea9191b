// Package jobs has what backfills, sweeps, audits and resets share: their options, key lists,
// progress and results.
//
// Packages backfill and verify run the jobs. Below this one, package brakes pauses and throttles
// them, package plan estimates how long they will take, and package bigquery lists keys by a query.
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

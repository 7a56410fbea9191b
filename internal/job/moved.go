package job

import "github.com/btmigrate/btmigrate/jobs"

// These types are in package jobs.
type (
	Kind     = jobs.Kind
	Counts   = jobs.Counts
	Brakes   = jobs.Brakes
	Rate     = jobs.Rate
	Progress = jobs.Progress
)

// These constants are in package jobs.
const (
	Backfill = jobs.Backfill
	Sweep    = jobs.Sweep
	Audit    = jobs.Audit
	Clear    = jobs.Reset
)

// ErrFailedKeys is [jobs.ErrFailedKeys].
var ErrFailedKeys = jobs.ErrFailedKeys

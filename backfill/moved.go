package backfill

import "github.com/btmigrate/btmigrate/jobs"

// These types are in package jobs.
type (
	Result   = jobs.Result
	Progress = jobs.Progress
)

// ErrFailedKeys is [jobs.ErrFailedKeys].
var ErrFailedKeys = jobs.ErrFailedKeys

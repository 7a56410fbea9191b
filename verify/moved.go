package verify

import "github.com/btmigrate/btmigrate/jobs"

// These types are in package jobs.
type (
	Result    = jobs.Result
	Progress  = jobs.Progress
	Rate      = jobs.Rate
	Finding   = jobs.Finding
	FailedKey = jobs.Finding
)

// ErrFailedKeys is [jobs.ErrFailedKeys].
var ErrFailedKeys = jobs.ErrFailedKeys

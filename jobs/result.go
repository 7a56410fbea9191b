package jobs

import (
	"errors"
	"time"
)

// ErrFailedKeys means that a job reached its end but could not deal with some rows. Running it again
// retries them.
var ErrFailedKeys = errors.New("some rows failed")

// Result is what came of a job. After an error it says how far the job had come.
type Result struct {
	Counts
	// Complete lists the tenants that are now backfilled, or cleared by a reset, and Proven those that
	// a sweep has proven.
	Complete, Proven []string
	// Quick means that a sweep looked at only some rows, which proves nothing.
	Quick bool
	// Bypassed has one row for each tenant that differed at switch-read or later, when nothing should.
	// Something writes to the source without the proxy, or an assumption does not hold.
	Bypassed []Finding
	// FailedKeys lists up to 1,000 of the rows that failed.
	FailedKeys []Finding
	// Ran is false if no job was needed, or none could begin. Resumed means that this call found the
	// job already begun.
	Ran, Resumed bool
	// Under is the log entry that the job began under.
	Under int64
	// AsOf is when the job began. A backfill applies garbage-collection rules as of that time.
	AsOf time.Time
	// Elapsed is this call's time.
	Elapsed time.Duration
}

// Finding is a row that a job lists, and the reason why.
type Finding struct {
	Key, Tenant, Reason string
}

// DifferenceKind says how the target differs from the source.
type DifferenceKind string

// The kinds of difference.
const (
	Missing   DifferenceKind = "missing"
	Extra     DifferenceKind = "extra"
	Different DifferenceKind = "different"
)

// Difference is a row that differed with no write in flight.
type Difference struct {
	Key, Tenant string
	Kind        DifferenceKind
	// Repaired means that it was put right and rechecked.
	Repaired bool
}

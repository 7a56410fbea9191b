// Package metrics is the interface through which btmigrate reports figures, and the names that it
// reports. Packages datadog and otel implement it; a service can plug in any other system.
//
// No row key or cell value ever reaches a Sink.
package metrics

import "time"

// Sink receives measurements. It must be safe for concurrent use and must not block.
type Sink interface {
	Count(name string, n int64, tags ...Tag)
	Gauge(name string, value float64, tags ...Tag)
	Timing(name string, d time.Duration, tags ...Tag)
	Event(title, text string, tags ...Tag)
}

// Tag is one dimension of a measurement. The value of a [TagTenant] is user data and may hold any
// bytes.
type Tag struct{ Key, Value string }

// Tag keys. Every measurement carries TagMigration.
const (
	TagMigration = "migration"
	TagTenant    = "tenant" // only for tenants between replicate and switch-read
	TagMember    = "member" // the id of the process, on gauges that each one sets
	TagStage     = "stage"
	TagRoute     = "route" // source, target or both
	TagOp        = "op"    // read or write
	TagSide      = "side"  // source or target
	TagKind      = "kind"
	TagJob       = "job" // backfill or sweep
)

// TenantTagLife is how long after its last count a series with [TagTenant] still takes up a place.
const TenantTagLife = time.Hour

// Names of what a proxy reports, with the kind of measurement and its tags.
const (
	Requests         = "btmigrate.requests"          // count: op, stage, route
	Errors           = "btmigrate.errors"            // count of failed calls to the target: op, tenant
	DirtyReads       = "btmigrate.dirty_reads"       // count
	Unservable       = "btmigrate.unservable"        // count: tenant
	ExcludedUse      = "btmigrate.excluded"          // count of requests that touch excluded data: op
	ShadowCompared   = "btmigrate.shadow.compared"   // count: tenant
	ShadowMismatched = "btmigrate.shadow.mismatched" // count: tenant, kind (missing, extra, different)
	ShadowErrors     = "btmigrate.shadow.errors"     // count: tenant
	ShadowLatency    = "btmigrate.shadow.latency"    // timing: side
	SyncLag          = "btmigrate.sync.lag"          // gauge: seconds that the oldest queued sync has waited; member
	SyncQueued       = "btmigrate.sync.queued"       // gauge: member
	SyncDropped      = "btmigrate.sync.dropped"      // count
	JournalWrites    = "btmigrate.journal.writes"    // count
	JournalDepth     = "btmigrate.journal.depth"     // gauge: rows in the journal, counted up to a cap; member
	Cautious         = "btmigrate.member.cautious"   // gauge: 1 while the proxy's lease has run out; member
)

// Names of what a job worker reports, each with the tag job.
const (
	JobRows      = "btmigrate.job.rows"      // count
	JobBytes     = "btmigrate.job.bytes"     // count
	JobFailed    = "btmigrate.job.failed"    // count of keys
	JobProgress  = "btmigrate.job.progress"  // gauge: 0 to 1
	JobHeartbeat = "btmigrate.job.heartbeat" // gauge: always 1
)

// Names of what a guard reports.
const (
	GuardHeartbeat = "btmigrate.guard.heartbeat" // gauge: 1 after each look that succeeded
	GuardWatched   = "btmigrate.guard.watched"   // gauge: its tenants at switch-read; member
	GuardRollbacks = "btmigrate.guard.rollbacks" // count of tenants: kind (the cause)
)

// Discard is a Sink that drops everything.
type Discard struct{}

// Count implements [Sink].
func (Discard) Count(string, int64, ...Tag) {}

// Gauge implements [Sink].
func (Discard) Gauge(string, float64, ...Tag) {}

// Timing implements [Sink].
func (Discard) Timing(string, time.Duration, ...Tag) {}

// Event implements [Sink].
func (Discard) Event(string, string, ...Tag) {}

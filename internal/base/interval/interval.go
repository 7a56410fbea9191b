// Package interval names the waits that follow from a migration's timings. They scale with those, so
// that a test with short timings behaves as a migration with long ones does.
package interval

import (
	"time"

	"github.com/btmigrate/btmigrate/config"
)

// A member.

// Renewal is how often a member registers again, so that three tries fit in its lease.
func Renewal(t config.Timing) time.Duration { return t.Lease / 4 }

// PollTimeout bounds one read of the log, so that a hung call leaves time for another.
func PollTimeout(t config.Timing) time.Duration { return max(t.Lease/3, t.Poll) }

// DrainCheck is how often to look whether writes in flight have ended, which takes milliseconds.
func DrainCheck(t config.Timing) time.Duration { return t.Poll / 20 }

// PublishTimeout bounds the sending of evidence, which holds up an acknowledgement.
func PublishTimeout(t config.Timing) time.Duration { return t.Lease / 6 }

// MarkerTimeout is how long a member waits for the target's word on the log before it does without.
func MarkerTimeout(t config.Timing) time.Duration { return min(2*t.Poll+time.Second, t.Lease/6) }

// SlowRetry is the pause after a failure that only a person or the end of an outage will mend.
func SlowRetry(t config.Timing) time.Duration { return t.Lease / 4 }

// SeriesPoint is the time that one point of the charts covers: a minute by default.
func SeriesPoint(t config.Timing) time.Duration { return max(120*t.Poll, time.Second) }

// A proxy.

// SickProbe is how often one request tries a target that keeps failing.
func SickProbe(t config.Timing) time.Duration { return 2 * t.Poll }

// SyncGathering is how long changes are gathered, so that they share their two reads.
func SyncGathering(t config.Timing) time.Duration { return t.Poll / 100 }

// IntentRetry is the pause before an intent is tried again, while its caller waits.
func IntentRetry(t config.Timing) time.Duration { return t.Poll / 100 }

// JournalPass is how often the journal is drained: twice in the time that an intent takes to expire.
func JournalPass(t config.Timing) time.Duration { return t.Settle() / 2 }

// RowBackoff bounds the pauses in waiting for a sync, which takes a round trip or two.
func RowBackoff(t config.Timing) (first, longest time.Duration) { return t.Poll / 500, t.Poll / 10 }

// ConflictBackoff bounds the pauses between the rounds of a sync, all of which share one deadline.
func ConflictBackoff(t config.Timing) (first, longest time.Duration) {
	return t.WriteTimeout / 5000, t.WriteTimeout / 100
}

// SyncBackoff bounds the pauses of background syncs while a table fails.
func SyncBackoff(t config.Timing) (first, longest time.Duration) { return t.Poll / 20, 2 * t.Poll }

// RecheckBackoff bounds the pauses before a shadow read looks again at a row in flight.
func RecheckBackoff(t config.Timing) (first, longest time.Duration) { return t.Poll / 10, t.Poll }

// A driver.

// AckBackoff bounds the pauses in waiting for members, so that a move ends soon after the last one's poll.
func AckBackoff(t config.Timing) (first, longest time.Duration) { return t.Poll / 32, t.Poll / 8 }

// Overdue is when a member that has not answered is worth a warning.
func Overdue(t config.Timing) time.Duration { return 4 * t.Poll }

// Spread is the time in which every live member reads a new entry.
func Spread(t config.Timing) time.Duration { return 3 * t.Poll }

// JournalBackoff bounds the pauses in waiting for the journal to empty.
func JournalBackoff(t config.Timing) (first, longest time.Duration) { return t.Poll / 10, 2 * t.Poll }

// StepBackTimeout is the time that an interrupted move gets to leave a rung between two stages.
func StepBackTimeout(t config.Timing) time.Duration { return 4*t.Poll + 3*time.Second }

// ExitTimeout is the time that an interrupted command gets for its last call.
func ExitTimeout(t config.Timing) time.Duration { return max(2*t.Poll, time.Second) }

// Look is how often the control table is read for what changes at the pace of people or jobs.
func Look(t config.Timing) time.Duration { return 2 * t.Poll }

// Abandoned is when the guard takes over a rollback that has stopped halfway.
func Abandoned(t config.Timing) time.Duration { return 6 * t.Poll }

// Calm is how long the guard must have rolled nobody back before a rollout ends.
func Calm(t config.Timing) time.Duration { return 20 * t.Poll }

// OutageBackoff bounds a rollout's pauses while the control table fails.
func OutageBackoff(t config.Timing) (first, longest time.Duration) { return t.Poll, t.Lease / 3 }

// A job.

// JobTick is the least time between two looks of a worker at its shards or its lease.
func JobTick(t config.Timing) time.Duration { return t.Poll / 4 }

// Checkpoint is how often a shard's progress is saved, which also renews its lease.
func Checkpoint(t config.Timing) time.Duration { return t.Lease / 6 }

// PlanBackoff bounds the pauses in waiting for another worker to plan the job.
func PlanBackoff(t config.Timing) (first, longest time.Duration) { return t.Poll / 32, t.Poll }

// BeamLook is how often a Beam job's launcher and workers look at its records.
func BeamLook(t config.Timing) time.Duration { return 4 * t.Poll }

// A finished table.

// RevisionPoll is how often a translator reads the table's revision. Three tries fit in its lease, and a
// thousand translators make no hot row of it.
func RevisionPoll(t config.Timing) time.Duration { return t.Lease / 4 }

// Followed is when every translator has read a revision or stopped relying on the one before, and what it began
// under that one has landed.
func Followed(t config.Timing) time.Duration { return t.Lease + t.Settle() }

// TokenLook is the pause between two looks for the writes of an earlier release.
func TokenLook(t config.Timing) time.Duration { return t.Lease / 8 }

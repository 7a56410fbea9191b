package job

import "time"

// Summary is what came of a job, or how far it had come when this process stopped.
type Summary struct {
	Counts
	// Under is the log entry that the job began under, and zero if no job was needed.
	Under   int64
	AsOf    time.Time
	Elapsed time.Duration // in this process
	// Resumed means that this process found the job already begun.
	Resumed bool
	// Achieved lists the tenants that have what the job was for.
	Achieved []string
	// FailedKeys lists failed rows, and Notes the job's other notes by topic, up to [MaxListed] each.
	FailedKeys []Note
	Notes      map[string][]Note
}

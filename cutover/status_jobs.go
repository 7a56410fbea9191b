package cutover

import (
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/job"
)

type (
	// JobCounts are a job's figures, over all its processes and runs.
	JobCounts = job.Counts
	// Brakes are what an operator has set to slow down or pause the jobs of one kind.
	Brakes = job.Brakes
)

// JobStatus describes the latest job of one command.
type JobStatus struct {
	ID string `json:"id"`
	// Kind is backfill, sweep, audit or reset. Mode is empty for a plain job, or such as "no-repair".
	Kind    string   `json:"kind"`
	Mode    string   `json:"mode,omitempty"`
	Tenants []string `json:"tenants"`
	// State is starting, running, paused, stopped (the same command resumes it), failed (the same
	// command retries its failed keys), done or void (its tenants were moved).
	State string `json:"state"`
	// Under is the log entry that it began under.
	Under     int64     `json:"under"`
	Started   time.Time `json:"started"`
	Heartbeat time.Time `json:"heartbeat"`
	Ended     time.Time `json:"ended,omitzero"`
	// Fraction is an estimate, from 0 to 1.
	Fraction float64   `json:"fraction"`
	Counts   JobCounts `json:"counts"`
	// Workers counts the shards being worked on.
	Workers    int         `json:"workers"`
	Brakes     Brakes      `json:"brakes,omitzero"`
	FailedKeys []FailedKey `json:"failed_keys,omitempty"`
}

// FailedKey is a row that a job could not deal with.
type FailedKey struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
}

// Live reports whether the job goes on without its command being run again.
func (j *JobStatus) Live() bool {
	state := job.State(j.State)
	return !state.Ended() && state != job.Stopped
}

// Settled reports whether the job needs nothing more: it is done, or of no use any longer.
func (j *JobStatus) Settled() bool { return j.State == string(job.Done) || j.State == string(job.Void) }

// advice says what to do about a live job that a gate is waiting for.
func (j *JobStatus) advice() string {
	if j.Brakes.Paused {
		return fmt.Sprintf("the %s is paused at %d%%: migratectl resume", j.Kind, int(100*j.Fraction))
	}
	return fmt.Sprintf("wait for the %s, which is at %d%%", j.Kind, int(100*j.Fraction))
}

func jobStatuses(jobs []job.Status) []JobStatus {
	list := make([]JobStatus, len(jobs))
	for i, j := range jobs {
		list[i] = JobStatus{
			ID: j.ID, Kind: string(j.Kind), Mode: j.Mode, Tenants: j.Tenants, State: string(j.State), Under: j.Under,
			Started: j.Started, Heartbeat: j.Heartbeat, Ended: j.Ended,
			Fraction: j.Fraction, Counts: j.Counts, Workers: j.Workers, Brakes: j.Brakes,
		}
		for _, n := range j.FailedKeys {
			list[i].FailedKeys = append(list[i].FailedKeys, FailedKey{Key: n.Key, Reason: n.Reason})
		}
	}
	return list
}

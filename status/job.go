package status

import (
	"time"

	"github.com/btmigrate/btmigrate/jobs"
)

// Job describes the latest job of one command.
type Job struct {
	ID string `json:"id"`
	// Mode is empty for a plain job, or such as "no-repair".
	Kind    jobs.Kind `json:"kind"`
	Mode    string    `json:"mode,omitempty"`
	Tenants []string  `json:"tenants"`
	// State is starting, running, paused, stopped (the same command resumes it), failed (the same
	// command retries its failed keys), done or void (its tenants were moved).
	State string `json:"state"`
	// Under is the log entry that it began under.
	Under     int64     `json:"under"`
	Started   time.Time `json:"started"`
	Heartbeat time.Time `json:"heartbeat"`
	Ended     time.Time `json:"ended,omitzero"`
	// Fraction is an estimate, from 0 to 1.
	Fraction float64     `json:"fraction"`
	Counts   jobs.Counts `json:"counts"`
	// Workers counts the shards being worked on.
	Workers    int         `json:"workers"`
	Brakes     jobs.Brakes `json:"brakes,omitzero"`
	FailedKeys []FailedKey `json:"failed_keys,omitempty"`
}

// FailedKey is a row that a job could not deal with.
type FailedKey struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
}

// Live reports whether the job goes on without its command being run again.
func (j *Job) Live() bool {
	return !j.Settled() && j.State != "stopped" && j.State != "failed"
}

// Settled reports whether the job needs nothing more: it is done, or of no use any longer.
func (j *Job) Settled() bool { return j.State == "done" || j.State == "void" }

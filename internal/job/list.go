package job

import (
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/jobs"
)

// State is where a job stands.
type State string

// The states.
const (
	Starting State = "starting"
	Running  State = "running"
	Paused   State = "paused"
	Stopped  State = "stopped" // unfinished, with no live worker: the same command resumes it
	Failed   State = "failed"  // at its end, with failed keys: the same command retries them
	Done     State = "done"
	Void     State = "void" // its tenants were moved, or it never began
)

// Ended reports whether nothing more will happen unless the command is run again.
func (s State) Ended() bool { return s == Failed || s == Done || s == Void }

// Status describes the latest job of one command.
type Status struct {
	ID   string
	Kind jobs.Kind
	// Mode is empty for a plain job, and otherwise such as "no-repair".
	Mode    string
	Tenants []string
	// Listed means that the job follows a key list.
	Listed bool
	State  State
	Under  int64
	// Heartbeat is when a worker last gave a sign of life. Ended is zero until the job has.
	Started, Heartbeat, Ended time.Time
	Fraction                  float64
	jobs.Counts
	// FailedKeys lists up to [MaxListed] of the failed rows.
	FailedKeys []jobs.Finding
	// Achieved lists the tenants that an ended job backfilled, proved or cleared.
	Achieved []string
	// Workers counts the shards being worked on, and Processes who is doing it.
	Workers, Processes int
	Brakes             jobs.Brakes
}

// List returns the unfinished jobs and the latest that have ended, newest first.
func List(ctx context.Context, c *control.Control) ([]Status, error) {
	all, err := heads(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("list the jobs: %w", err)
	}
	state, err := c.State(ctx)
	if err != nil {
		return nil, err
	}
	brakes, err := GetBrakes(ctx, c)
	if err != nil {
		return nil, err
	}
	list := make([]Status, len(all))
	for i, h := range all {
		s := &list[i]
		*s = Status{
			ID: h.id, Kind: h.Kind, Mode: h.Mode, Tenants: h.Tenants, Listed: h.Listed, State: h.State, Under: h.Under,
			Started: h.Started, Heartbeat: h.Started, Ended: h.Ended, Counts: h.Counts,
			FailedKeys: h.notes()[failedTopic], Achieved: h.Achieved, Brakes: brakes[h.Kind],
		}
		switch {
		case h.unfinished() && void(h.Kind, h.Tenants, h.Under, state):
			s.State = Void
		case h.State == Done || h.State == Failed:
			s.Fraction = 1
			s.Heartbeat = h.Ended
		case h.State == Starting && c.Config().Now().Sub(h.Started) > c.Config().LiveTiming().Lease:
			s.State = Stopped
		case h.State == Running:
			if err := s.fill(ctx, c, h); err != nil {
				return nil, fmt.Errorf("read job %s: %w", h.id, err)
			}
		}
	}
	return list, nil
}

// fill adds what the shards of a running job say.
func (s *Status) fill(ctx context.Context, c *control.Control, h namedHead) error {
	prefix := runPrefix(h.id, h.Under)
	timing := c.Config().LiveTiming()
	now := c.Config().Now()
	p, _, err := get[partition](ctx, c, prefix+partitionName)
	if err != nil {
		return err
	}
	table, err := readShards(ctx, c, prefix, p, h.Round, now)
	if err != nil {
		return err
	}
	t := table.totals(timing.Lease)
	s.Counts = t.counts
	s.Fraction = t.fraction()
	s.Workers = t.leased
	s.Processes = len(t.owners)
	if t.heartbeat.After(s.Heartbeat) {
		s.Heartbeat = t.heartbeat
	}
	// Before its first shard a job may be waiting for the members, and for old writes to settle.
	preparing := t.heartbeat.IsZero() && now.Sub(h.Started) <= timing.Lease+2*timing.Settle()
	switch between := now.Sub(t.heartbeat) <= timing.Poll; {
	case s.Brakes.Paused:
		s.State = Paused
	case t.leased == 0 && !preparing && !between && table.open.Version != "":
		s.State = Stopped
	}
	s.FailedKeys = nil
	if s.Failed > 0 {
		f, err := readFindings(ctx, c, prefix+noteFolder)
		s.FailedKeys = head{Notes: f.listed}.notes()[failedTopic]
		return err
	}
	return nil
}

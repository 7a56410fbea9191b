package cutover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/tenants"
)

// Status is where a migration stands. Durations are nanoseconds in JSON.
type Status struct {
	Migration string `json:"migration"`
	Source    string `json:"source"`
	Target    string `json:"target"`
	Layout    string `json:"layout"`
	// Time is when it was read, and Seq the last entry of the log by then.
	Time time.Time `json:"time"`
	Seq  int64     `json:"seq"`
	// Finished means that the migration has ended.
	Finished bool `json:"finished"`
	// Next is set when the step that remains is the whole migration's, not a tenant's.
	Next string `json:"next,omitempty"`
	// Warnings are what deserves a look even where no gate is shut by it.
	Warnings []string `json:"warnings"`

	// Drift says how the live tables differ from what the log takes them to be.
	Drift string `json:"drift,omitempty"`

	// Stages counts Tenants by stage, and Groups by what holds them up, worst first.
	Stages []StageCount `json:"stages"`
	Groups []Group      `json:"groups"`
	// Tenants is sorted by id.
	Tenants []TenantStatus `json:"tenants"`
	// Everyone is where the tenants stand that the log does not name.
	Everyone TenantStatus `json:"everyone"`

	Members []MemberStatus `json:"members"`
	Journal JournalStatus  `json:"journal"`
	// Jobs lists the unfinished jobs and the latest that have ended, newest first.
	Jobs []JobStatus `json:"jobs"`
	// Exclusions is nil if the migration leaves nothing out.
	Exclusions *Exclusions `json:"exclusions,omitempty"`
}

// StageCount is how many tenants are at a stage.
type StageCount struct {
	Stage   tenants.Stage `json:"stage"`
	Tenants int           `json:"tenants"`
}

// JournalStatus is how many rows await repair because the target would not take their intent.
type JournalStatus struct {
	Rows int `json:"rows"`
	// Capped means that counting stopped at Rows.
	Capped bool `json:"capped,omitempty"`
	// Error says why the journal could not be counted.
	Error string `json:"error,omitempty"`
}

const (
	// journalCap and statusPatience keep a status quick during the outage that it is asked about.
	journalCap     = 10_000
	statusPatience = 2 * time.Second
)

// Status describes the given tenants, whether or not the log names them. Given none it describes
// all that the log names, among them [tenants.Everyone] once that has moved or if the table moves as
// a whole. It needs only the control table: the source, the target and the journal may be down.
func (d *Driver) Status(ctx context.Context, names ...string) (_ *Status, err error) {
	if len(names) > 0 {
		if names, err = d.check(names); err != nil {
			return nil, err
		}
	}
	state, err := d.State(ctx)
	if err != nil {
		return nil, err
	}
	s := &Status{
		Migration: d.cfg.Name, Source: d.cfg.Source.Name(), Target: d.cfg.Target.Name(), Layout: d.cfg.Layout.Kind,
		Seq: state.Seq, Finished: state.Finished(),
	}
	var (
		f         *facts
		journal   map[string]int
		jobs      []job.Status
		drift     *tenants.Refusal
		unchecked error
	)
	reads, readCtx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) { f, err = d.gather(readCtx, state, names); return err })
	reads.Go(func() (err error) { jobs, err = job.List(readCtx, d.control); return err })
	reads.Go(func() error { journal, s.Journal = d.journalStatus(readCtx, state); return ctx.Err() })
	reads.Go(func() error {
		drift, unchecked = d.driftStatus(readCtx, state)
		return ctx.Err()
	})
	listed := names
	if len(names) == 0 {
		listed = d.listed(state)
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	f.journal = journal
	f.drift = drift
	if drift != nil {
		s.Drift = drift.Reason
	}
	s.Time = f.now.UTC()
	s.Members = memberStatuses(f)
	s.Jobs = jobStatuses(jobs)
	newAppraisal(f, s).describe(listed)
	s.Exclusions = exclusions(f, s)
	s.Next, s.Warnings = lastStep(state), warnings(f, s, unchecked)
	return s, nil
}

// listed returns the tenants of a status that names none.
func (d *Driver) listed(state *log.State) []string {
	names := state.Named()
	if everyone := state.Of(tenants.Everyone); d.m.Mapper.Tenants.Whole() || everyone.MoveSeq > 0 || everyone.Held {
		at, _ := slices.BinarySearch(names, tenants.Everyone)
		names = slices.Insert(names, at, tenants.Everyone)
	}
	return names
}

func (d *Driver) journalStatus(ctx context.Context, state *log.State) (counts map[string]int, s JournalStatus) {
	limited, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	counts, err := d.countJournal(limited, state, journalCap)
	for _, n := range counts {
		s.Rows += n
	}
	switch s.Capped = s.Rows == journalCap; {
	case err != nil && limited.Err() != nil:
		s.Error = fmt.Sprintf("no answer within %v", statusPatience)
	case err != nil:
		s.Error = err.Error()
	}
	return counts, s
}

func (d *Driver) driftStatus(ctx context.Context, state *log.State) (*tenants.Refusal, error) {
	if state.Finished() {
		return nil, nil
	}
	limited, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	drift, err := d.checkTables(limited)
	if err != nil && limited.Err() != nil {
		err = fmt.Errorf("no answer within %v", statusPatience)
	}
	return drift, err
}

// lastStep returns the command that ends the migration, once no tenant has a step of its own left.
func lastStep(state *log.State) string {
	for _, s := range state.All() {
		if s.Rung != tenants.RungStopWrite && !s.Skipped {
			return ""
		}
	}
	return "migratectl finish"
}

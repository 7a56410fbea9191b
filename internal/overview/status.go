package overview

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	// journalCap and statusPatience keep a status quick during the outage that it is asked about.
	journalCap     = 10_000
	statusPatience = 2 * time.Second
)

// Status describes names, which must be sorted, or else every known tenant. It calls gatesFor once.
func (o *Observer) Status(
	ctx context.Context, names []string, gatesFor func(Readings, status.Journal) Gates,
) (*status.Migration, error) {
	state, err := o.control.State(ctx)
	if err != nil {
		return nil, err
	}
	s := &status.Migration{
		Migration: o.cfg.Name, Source: o.cfg.Source.Name(), Target: o.cfg.Target.Name(), Layout: o.cfg.LayoutKind(),
		Seq: state.Seq, Finished: state.Finished(),
	}
	var (
		r         Readings
		journal   map[string]int
		stored    []job.Status
		drift     *tenants.Refusal
		unchecked error
		known     = &roster.Roster{}
		unlisted  error
	)
	reads, readCtx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		if r, err = o.Read(readCtx, state, names); err == nil {
			r.Unguarded, err = o.control.Unguarded(readCtx, state)
		}
		return err
	})
	reads.Go(func() (err error) {
		stored, err = job.List(readCtx, o.control)
		return err
	})
	reads.Go(func() error {
		journal, s.Journal = o.journalStatus(readCtx, state)
		return ctx.Err()
	})
	reads.Go(func() error {
		drift, unchecked = o.driftStatus(readCtx, state)
		return ctx.Err()
	})
	if len(names) == 0 {
		reads.Go(func() error {
			known, unlisted = o.storedTenants(readCtx)
			return ctx.Err()
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	listed := names
	if len(names) == 0 {
		listed = o.listed(state, known)
		s.Progress = o.progress(&r, known, stored)
	}
	r.Journal = journal
	r.Drift = drift
	if drift != nil {
		s.Drift = drift.Reason
	}
	s.Time = r.Now.UTC()
	s.Members = memberStatuses(r.Fleet)
	s.Jobs = jobStatuses(stored)
	newDescriber(&r, gatesFor(r, s.Journal), s.Jobs).describe(s, listed)
	s.Exclusions = exclusions(&r, s)
	s.Next = o.finishCommand(state)
	s.Warnings = warnings(&r, s, unchecked)
	if unlisted != nil {
		s.Warnings = append(s.Warnings, "only tenants that the log names are counted: "+unlisted.Error())
	}
	return s, nil
}

// storedTenants returns an empty list beside an error, as a status must do without one.
func (o *Observer) storedTenants(ctx context.Context) (*roster.Roster, error) {
	known, err := roster.Load(ctx, o.control)
	if err != nil {
		return &roster.Roster{}, err
	}
	return known, nil
}

// listed returns the tenants of a status that names none.
func (o *Observer) listed(state *log.State, known *roster.Roster) []string {
	names := known.Known(state)
	everyone := state.Of(tenants.Everyone)
	if o.m.Mapper.Tenants.Whole() || everyone.MoveSeq > 0 || everyone.Held {
		at, _ := slices.BinarySearch(names, tenants.Everyone)
		names = slices.Insert(names, at, tenants.Everyone)
	}
	return names
}

func (o *Observer) journalStatus(ctx context.Context, state *log.State) (counts map[string]int, s status.Journal) {
	limited, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	counts, err := o.CountJournal(limited, state, journalCap)
	for _, n := range counts {
		s.Rows += n
	}
	s.Capped = s.Rows == journalCap
	switch {
	case err != nil && limited.Err() != nil:
		s.Error = fmt.Sprintf("no answer within %v", statusPatience)
	case err != nil:
		s.Error = err.Error()
	}
	return counts, s
}

func (o *Observer) driftStatus(ctx context.Context, state *log.State) (*tenants.Refusal, error) {
	if state.Finished() {
		return nil, nil
	}
	limited, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	drift, err := o.setup.Drift(limited)
	if err != nil && limited.Err() != nil {
		err = fmt.Errorf("no answer within %v", statusPatience)
	}
	return drift, err
}

// finishCommand returns the command that ends the migration, once no tenant has a step of its own left.
func (o *Observer) finishCommand(state *log.State) string {
	for _, s := range state.All() {
		if state.Finished() || (s.Rung < tenants.RungStopWrite && !s.Skipped) {
			return ""
		}
	}
	return suggest.Finish.Line(o.cfg)
}

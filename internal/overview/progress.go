package overview

import (
	"slices"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/schedule"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// progress adds up the tenants and their bytes, in all and by wave.
func (o *Observer) progress(r *Readings, known *roster.Roster, stored []job.Status) *status.Progress {
	whole := o.m.Mapper.Tenants.Whole()
	count := func(names []string) status.Headway {
		if whole {
			names = []string{tenants.Everyone}
		}
		return headway(r.State, known, names)
	}
	p := &status.Progress{Headway: count(known.Known(r.State)), ListedAt: known.Time, WholeTable: whole}
	p.Saving = saving(stored, p.Total.Bytes)
	specs, err := schedule.Declared(o.cfg)
	if err != nil {
		if p.Done.Tenants < p.Total.Tenants || p.Total.Tenants == 0 {
			p.ETAUnknown = "it takes valid waves under rollout: in the migration's file"
		}
		return p
	}
	waves, unassigned := schedule.Assign(o.cfg, specs, known, r.State)
	p.Unassigned = len(unassigned)
	for _, w := range waves {
		p.Waves = append(p.Waves, status.Wave{Name: w.Name, Headway: count(w.Members)})
	}
	e := &estimator{readings: r, known: known, stored: stored, tableBytes: p.Total.Bytes}
	unlisted := !whole && len(known.Tenants) == 0 && schedule.NeedRoster(specs)
	switch {
	case r.State.Stopped():
		e.unknown = control.Stopped(o.cfg, r.State).Reason
	case unlisted:
		e.unknown = noList
	}
	e.fill(p, waves)
	for i, spec := range specs {
		// Without the list, a wave that selects its tenants only seems to be empty.
		if unlisted && len(spec.Tenants) == 0 && r.State.Of(tenants.Everyone).Rung < tenants.RungStopWrite {
			p.Waves[i].ETAUnknown = e.unknown
		}
	}
	return p
}

func headway(state *log.State, known *roster.Roster, names []string) (h status.Headway) {
	stages := tenants.Stages()
	for _, stage := range stages {
		h.Stages = append(h.Stages, status.StageAmount{Stage: stage})
	}
	for _, name := range names {
		s := state.Of(name)
		size, sized := known.Size(name)
		add := func(a *status.Amount) {
			a.Tenants++
			a.Bytes += size
		}
		add(&h.Total)
		add(&h.Stages[slices.Index(stages, s.Stage())].Amount)
		if s.Rung >= tenants.RungStopWrite && !s.Skipped {
			add(&h.Done)
		} else if s.Parked() {
			h.Parked++
		}
		if !sized {
			h.Unsized++
		}
	}
	return h
}

// saving goes by the backfills that counted what they wrote, which those of earlier releases did not.
func saving(stored []job.Status, totalBytes int64) *status.Saving {
	var s status.Saving
	for _, j := range stored {
		if j.Kind == jobs.Backfill && j.State != job.Void && j.TargetBytes > 0 {
			s.SourceBytes += j.Bytes
			s.TargetBytes += j.TargetBytes
		}
	}
	if s.SourceBytes == 0 {
		return nil
	}
	s.Share = 1 - float64(s.TargetBytes)/float64(s.SourceBytes)
	s.ProjectedBytes = int64(s.Share * float64(totalBytes))
	return &s
}

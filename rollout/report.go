package rollout

import (
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/schedule"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// Report is where a rollout stands.
type Report struct {
	// Goal is switch-read, or stop-write if that was confirmed.
	Goal  tenants.Stage
	Waves []WaveReport
	// Unassigned lists the known tenants that no wave selects.
	Unassigned []string
	// Cost sums the waves' costs, for jobs that read at Rate. Only a dry run sets them.
	Cost *Cost
	Rate jobs.Rate
	// Next is the step that comes next, or nil if none is left.
	Next *Step
}

// WaveReport is where one wave stands.
type WaveReport struct {
	Name string
	// Tenants are in the order in which they move, and Bytes is their estimated size.
	Tenants []string
	Bytes   int64
	// Slice is the most tenants that move together.
	Slice int
	// Done counts the tenants that have reached the goal.
	Done int
	// Parked lists those that are passed by, as they are held, rolled back or skipped.
	Parked []string
	// Rest means that the wave ends by taking [tenants.Everyone], which is now at the stage Everyone.
	Rest     bool
	Everyone tenants.Stage
	// Later means that it comes after [Options.Wave], and is left as it is.
	Later bool
	// Cost is what is left to do. Only a dry run gives it, and not for a later wave.
	Cost *Cost
}

func (r *runner) report() Report {
	waves, left := schedule.Assign(r.cfg, r.specs, r.known, r.state)
	report := Report{Goal: r.goal, Unassigned: left, Next: r.next(waves)}
	for i, w := range waves {
		out := WaveReport{
			Name: w.Name, Tenants: w.Members, Bytes: w.Bytes, Slice: w.Slice, Rest: w.Rest, Later: i >= r.through,
		}
		_, out.Parked = w.Short(r.state, r.goal.Rung())
		out.Done = len(pick.Where(r.state, w.Members, func(s log.Standing) bool { return s.Rung >= r.goal.Rung() }))
		if w.Rest {
			out.Everyone = r.state.Of(tenants.Everyone).Stage()
		}
		report.Waves = append(report.Waves, out)
	}
	return report
}

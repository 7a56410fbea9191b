package rollout

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/schedule"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/tenants"
)

// Cost is what a wave still takes to reach stop-write, whether or not that is confirmed. A job that is under way counts
// whole.
type Cost struct {
	// Cost has its backfills and sweeps. A backfill for each tenant by a query counts as one pass.
	plan.Cost
	// Unsized means that the sizes and hours are too low, for this wave or an earlier one, as no list of
	// tenants is stored.
	Unsized bool
	// End is when the wave reaches the report's goal, with the soaks, the pauses and the working hours, if the rollout
	// starts now and no gate is shut. It is zero if the wave is there.
	End time.Time
}

// dryRun reports on the waves, and on what those that it would take cost.
func (r *runner) dryRun(ctx context.Context) (Report, error) {
	report := r.report()
	table, err := plan.Survey(ctx, r.cfg)
	if err != nil {
		return report, fmt.Errorf("estimate the scans: %w", err)
	}
	report.Rate = cmp.Or(r.opts.Rate, plan.DefaultRate())
	costOf := func(scan schedule.Scan) plan.Cost {
		return table.Job(scan.Kind, plan.Group{
			Tenants: scan.Tenants, Bytes: r.known.Bytes(scan.Tenants...), Rate: report.Rate,
			Listed: scan.Kind == jobs.Backfill && r.queries(scan.Tenants),
		})
	}
	takes := func(scan schedule.Scan) time.Duration { return schedule.Scaled(time.Hour, costOf(scan).Hours) }
	waves, _ := schedule.Assign(r.cfg, r.specs, r.known, r.state)
	waves = waves[:r.through]
	toGoal := schedule.Forecast(r.cfg, waves, r.state, r.goal, r.cfg.Now(), takes)
	report.Cost = &Cost{}
	for i, outlook := range schedule.Forecast(r.cfg, waves, r.state, tenants.StopWrite, r.cfg.Now(), takes) {
		cost := &Cost{End: toGoal[i].End, Unsized: report.Cost.Unsized}
		for _, scan := range outlook.Scans {
			one := costOf(scan)
			cost.Add(one)
			cost.Unsized = cost.Unsized || (one.Access != plan.ByScan && len(r.known.Tenants) == 0)
		}
		report.Waves[i].Cost = cost
		report.Cost.Add(cost.Cost)
		report.Cost.Unsized = report.Cost.Unsized || cost.Unsized
		report.Cost.End = schedule.Later(report.Cost.End, cost.End)
	}
	return report, guardsVerdict(r.cfg, r.state)
}

package plan

import (
	"cmp"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// DefaultRate returns the rate that estimates assume unless they are given one: 100 MB a second.
func DefaultRate() jobs.Rate { return jobs.Rate{Bytes: 100e6} }

// hours returns how long a job takes to read s if it keeps to a rate.
func (s Size) hours(rate jobs.Rate) (hours float64) {
	if rate.Rows > 0 {
		hours = s.Rows / rate.Rows / 3600
	}
	if rate.Bytes > 0 {
		hours = max(hours, s.Bytes/rate.Bytes/3600)
	}
	return hours
}

// leastHours returns the least time from replicate to stop-write, when one pass over the rows takes
// pass hours. The first sweep runs during the soak, but the final one only after the final soak.
func leastHours(pass float64, gates config.Gates) float64 {
	return pass + max(pass, gates.Soak.Hours()) + gates.FinalSoak.Hours() + pass
}

// forecast adds the times and the load that follow from the sizes.
func (p *Plan) forecast(cfg config.Config, table Table, opts Options) {
	p.Rate = cmp.Or(opts.Rate, DefaultRate())
	p.Load = addedLoad(opts.Writes, opts.Reads, cfg.Shadow.Sample)
	for _, l := range p.Load {
		p.Total.AddedOps = max(p.Total.AddedOps, l.Reads+l.Writes)
	}
	pass := table.pass(ByScan, table.Size, p.Rate)
	if len(opts.Tenants) > 0 {
		pass = table.named(p.Total.Size, len(opts.Tenants), p.Rate)
	} else { // everyone's rows are the whole table, however they are reached
		pass.Access = table.named(Size{}, 1, p.Rate).Access
	}
	for range WavePasses {
		p.Wave.Add(pass)
	}
	p.Total.Scanned = pass.Size
	p.Total.Hours = pass.Hours
	p.LeastHours = leastHours(p.Total.Hours, cfg.Gates)
	for i := range p.Tenants {
		e := &p.Tenants[i]
		alone := table.named(e.Size, 1, p.Rate)
		e.Scanned = alone.Size
		e.Hours = alone.Hours
		e.AddedOps = p.Total.AddedOps * e.Rows / max(p.Total.Rows, 1)
	}
}

// Load is operations a second.
type Load struct {
	Stage  tenants.Stage `json:"stage"`
	Reads  float64       `json:"reads"`
	Writes float64       `json:"writes"`
}

// addedLoad returns the most that dual writing adds, on both tables together, to an application's
// writes and reads a second, when a share of those reads is shadowed.
//
// A write's sync reads both tables and makes one conditional write; writes to one row that come
// close together share a sync. From verify on a write also leaves an intent, and a shadow read
// reads both tables.
func addedLoad(writes, reads, shadowed float64) []Load {
	verifying := 2*writes + 2*reads*shadowed
	return []Load{
		{Stage: tenants.Replicate, Reads: 2 * writes, Writes: writes},
		{Stage: tenants.Verify, Reads: verifying, Writes: 2 * writes},
		{Stage: tenants.SwitchRead, Reads: verifying, Writes: 2 * writes},
	}
}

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
	mapping, err := cfg.Mapping()
	replays := err == nil && mapping.Native()
	p.Load = addedLoad(opts.Writes, opts.Reads, cfg.Shadow.Sample, replays)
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
	// LeastReads is Reads if no write asks for server time or adds to an aggregate. Under copy, such writes are
	// replayed on the target and need no read.
	LeastReads float64 `json:"least_reads"`
}

// addedLoad returns what dual writing adds, on both tables together, to an application's writes and reads a second,
// when a share of those reads is shadowed. It takes each write to be alone on its row.
//
// At replicate a write's sync reads both tables, and writes the target. From verify on a write also leaves an intent,
// whose row claim spares the read of the target, and a shadow read reads both tables.
func addedLoad(writes, reads, shadowed float64, replays bool) []Load {
	shadows := 2 * reads * shadowed
	loads := []Load{
		{Stage: tenants.Replicate, Reads: 2 * writes, Writes: writes},
		{Stage: tenants.Verify, Reads: writes + shadows, LeastReads: shadows, Writes: 2 * writes},
		{Stage: tenants.SwitchRead, Reads: writes + shadows, LeastReads: shadows, Writes: 2 * writes},
	}
	if !replays {
		for i := range loads {
			loads[i].LeastReads = loads[i].Reads
		}
	}
	return loads
}

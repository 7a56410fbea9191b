package evidence

import "time"

const (
	// enoughTimed reads give a tenant a p95 of its own. With fewer it is quiet.
	enoughTimed = 100
	// enoughForMedian reads give it a median that chance does not move far.
	enoughForMedian = 20
	// tailReads is how many reads must lie beyond a quantile for it to mean something.
	tailReads = 5
	// fewestTimed reads say nothing, however slow they are.
	fewestTimed = 3

	// fewReadsGap is the least by which a handful of reads, all that there are, must be slower.
	fewReadsGap = 10 * time.Millisecond
	// Noticeable is the least latency for which a handful of reads condemn a tenant whatever the others show.
	Noticeable = 100 * time.Millisecond
)

// Quiet reports whether too few reads have been timed to judge them alone.
func (c Counts) Quiet() bool { return c.Target.Count() < enoughTimed }

// Latency compares the two sides at one quantile of some reads.
type Latency struct {
	Reads          int64
	Quantile       float64
	Source, Target time.Duration
	// Together means that the reads are those of all the quiet tenants.
	Together bool
	// Slow is the verdict.
	Slow bool
}

// Ratio returns the target's latency over the source's, or zero for fewer than three reads. The source counts
// as taking at least a millisecond, below which only an emulator's noise would be compared.
func (l Latency) Ratio() float64 {
	if l.Reads < fewestTimed {
		return 0
	}
	return float64(l.Target) / float64(max(l.Source, time.Millisecond))
}

func (c Counts) latencyAt(q float64) Latency {
	return Latency{Reads: c.Target.Count(), Quantile: q, Source: c.Source.Quantile(q), Target: c.Target.Quantile(q)}
}

// latency compares at the p95, or as near to it as the number of reads allows.
func (c Counts) latency() Latency {
	return c.latencyAt(min(0.95, max(0.5, 1-tailReads/float64(max(c.Target.Count(), 1)))))
}

// Pool is the timed reads of quiet tenants.
type Pool struct{ timed Counts }

// Add adds a tenant's reads, if it is quiet.
func (p *Pool) Add(c Counts) {
	if !c.Quiet() {
		return
	}
	for _, b := range c.Source {
		p.timed.Source.add(b)
	}
	for _, b := range c.Target {
		p.timed.Target.add(b)
	}
}

// Judge says whether a tenant's reads take more than limit times as long on the target. Among thousands of
// quiet tenants some always look slow by chance. So unless its own reads leave no doubt, a quiet tenant is slow
// only if the pool, which includes it, is slow too.
func (p *Pool) Judge(own Counts, limit float64) Latency {
	alone := own.latency()
	if !own.Quiet() || alone.Reads == 0 {
		alone.Slow = alone.Ratio() > limit
		return alone
	}
	median := own.latencyAt(0.5)
	median.Slow = (median.Reads >= enoughForMedian && median.Ratio() > limit) ||
		(median.Target >= Noticeable && median.Ratio() > 2*limit)
	if median.Slow {
		return median
	}
	all := p.timed.latency()
	all.Together = all.Reads > alone.Reads
	if all.Ratio() <= limit {
		return all
	}
	if float64(alone.Target) <= limit*float64(max(alone.Source, time.Millisecond)) {
		return alone // it is others that are slow
	}
	all.Slow = all.Reads >= enoughForMedian || all.Target-all.Source >= fewReadsGap
	return all
}

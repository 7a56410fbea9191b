package shadow

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Beyond the sample, a proxy picks reads of tenants at switch-read that the sample has passed over, so that the
// guard soon hears of wrong answers however quiet a tenant is. In a large fleet nearly every read is such a one,
// so they have an allowance, which is counted in thousandths of a read.
const (
	overduePolls = 2
	oneRead      = 1000
	// leastPerPoll is what a proxy with little traffic earns. One with more earns a quarter of its sample.
	leastPerPoll = oneRead / 4
	mostSaved    = 8 * oneRead
)

// Sampler picks the reads that one proxy compares. It is safe for concurrent use.
type Sampler struct {
	share    float64
	recorder *evidence.Recorder
	polls    atomic.Int64
	// sampled counts the reads that the sample has picked since the last poll.
	sampled, allowance atomic.Int64
}

// NewSampler returns a sampler that picks each tenant's first reads across the fleet, and then a share.
func NewSampler(share float64, recorder *evidence.Recorder) *Sampler {
	return &Sampler{share: share, recorder: recorder}
}

// Pick reports whether a read is to be compared, and counts it if so. If single is set, the whole read lies in tenant.
func (s *Sampler) Pick(state *log.State, tenant string, single bool) bool {
	counter := s.recorder.Table()
	if single {
		counter = s.recorder.For(state, tenant)
	}
	switch {
	case counter.WantsFirst():
		counter.TookFirst()
	case rand.Float64() < s.share:
		s.sampled.Add(1)
	case single && s.overdue(counter) && state.Rung(tenant) == tenants.RungSwitchRead:
		s.allowance.Add(-oneRead)
	default:
		return false
	}
	counter.ShadowedAt.Store(s.polls.Load())
	return true
}

func (s *Sampler) overdue(c *evidence.Counter) bool {
	return s.share > 0 && s.allowance.Load() >= oneRead && s.polls.Load()-c.ShadowedAt.Load() >= overduePolls
}

// Poll tells the sampler that a poll has passed.
func (s *Sampler) Poll() {
	s.polls.Add(1)
	earned := max(leastPerPoll, s.sampled.Swap(0)*oneRead/4)
	s.allowance.Add(min(earned, mostSaved-s.allowance.Load()))
}

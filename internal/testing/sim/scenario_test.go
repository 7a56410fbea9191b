package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// dice makes the random choices for one purpose. Each purpose has its own, so that a choice does not
// depend on how many others were made before it.
type dice struct{ *rand.Rand }

func roll(seed uint64, purpose string, n int) dice {
	return dice{
		rand.New(rand.NewPCG(seed*0x9e3779b97f4a7c15+uint64(n), xxhash.Sum64String(purpose)+uint64(n)*0xbf58476d1ce4e5b9)),
	}
}

func (d dice) chance(p float64) bool { return d.Float64() < p }

func (d dice) upTo(most time.Duration) time.Duration {
	return time.Duration(d.Int64N(int64(max(most, 1))))
}

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

// brisk keeps the defaults' order of timings, with fewer idle polls between two moves.
var brisk = config.Timing{Poll: 2 * time.Second, Lease: 8 * time.Second, WriteTimeout: 2 *
	time.Second, Grace: 3 * time.Second, MaxStale: 24 * time.Second}

// scenario is what a seed decides before the run.
type scenario struct {
	seed     uint64
	layout   string
	packV1   bool // under pack, the table has version 1 of the format
	shapes   bool // under pack, only user u1 is packed, and the other rows are copied
	function bool // a registered function gives the tenant
	timing   config.Timing
	proxies  int
	// stray adds a row whose key fits no tenant but lies among one's rows.
	stray bool
	// together is how likely tenants that need the same step are to take it in one command.
	together  float64
	rollbacks int
	// endsEarly finishes tenants while others are still on their way.
	endsEarly bool
	// ruled gives the source GC rules. partSize, if set, is how few mutations a write of a row may hold.
	ruled     bool
	partSize  int
	finalSoak time.Duration
	retiming  retiming

	// The upset strikes soon after a tenant first reaches upsetRung. unskips takes a skip back at the end.
	upset     upset
	upsetRung tenants.Rung
	unskips   bool

	faultFree bool
	// skew is the most that two clocks differ by. The rest of grace is left for late writes.
	skew time.Duration
	// Faults begin when a tenant first reaches focus, so that the last rungs get their share, and
	// begin for no longer than stormy. noise is the share of all calls that go wrong meanwhile.
	focus    tenants.Rung
	stormy   time.Duration
	noise    float64
	episodes int
}

func newScenario(seed uint64) scenario {
	d := roll(seed, "scenario", 0)
	s := scenario{
		seed: seed, layout: pick(d, "copy", "salted", "pack"), timing: brisk, proxies: 2 + d.IntN(2),
		stray: d.chance(0.25), together: pick(d, 0.5, 0.9, 1, 1), rollbacks: pick(d, 0, 0, 1, 1, 2),
		faultFree: seed%12 == 0,
	}
	if d.chance(0.7) { // cheaper still, but a poll then takes nearly as long as a write to settle
		s.timing.Poll = 4 * time.Second
	} else if d.chance(0.5) { // a late request can outlast several moves
		s.timing.Grace = 8 * time.Second
	}
	s.chooseUpset(roll(seed, "upsets", 0))
	if seed%40 == 23 && !s.upset.losesLog() { // after a rebuild, the default max_stale is an hour of idle polls
		s.timing = config.Default().Timing
	}
	s.chooseFeatures(roll(seed, "features", 0))
	s.endsEarly = roll(seed, "ending", 0).chance(0.5)
	s.chooseRetiming(roll(seed, "retiming", 0))
	if !s.faultFree {
		s.skew = time.Duration(pick(d, 0, 0.2, 0.5, 0.9) * float64(s.timing.Grace))
		s.focus, s.stormy = tenants.Rung(d.IntN(int(tenants.RungFinished))), 4*s.timing.Settle()+d.upTo(20*s.timing.Settle())
		s.noise, s.episodes = pick(d, 0, 0.01, 0.04, 0.1), 2+d.IntN(7)
	}
	return s
}

func (s *scenario) chooseUpset(d dice) {
	s.upset = upsets[s.seed%uint64(len(upsets))]
	if *onlyUpset != "" {
		s.upset, _ = upsetNamed(*onlyUpset)
	}
	s.upsetRung = pick[tenants.Rung](d, 1, 2, 3, 4, 4, 4, 5, 6)
	s.unskips = d.chance(0.3)
	switch {
	case s.upset == unfitWrites:
		s.stray = true
		s.upsetRung = tenants.RungSwitchRead
	case s.upset == tenantSkipped:
		s.upsetRung = min(s.upsetRung, tenants.RungStrict)
	case s.upset == bypass || s.upset.damagesTarget():
		s.stray = false // to accept the changes that finish lists would also leave the stray behind
	}
}

// chooseFeatures picks what any migration may have, and that excuses nothing.
func (s *scenario) chooseFeatures(d dice) {
	s.ruled = (d.chance(0.35) || s.upset == ruleRelaxed) && s.upset != ruleTightened
	if d.chance(0.25) {
		s.partSize = pick(d, 4, 6, 10)
	}
	if d.chance(0.2) {
		s.finalSoak = s.timing.Settle() + d.upTo(2*s.timing.Settle())
	}
	s.packV1 = s.layout == "pack" && roll(s.seed, "pack", 0).chance(0.3)
	s.shapes = s.layout == "pack" && !s.packV1 && roll(s.seed, "shapes", 0).chance(0.4)
	s.function = roll(s.seed, "function", 0).chance(0.2)
}

func (s scenario) String() string {
	layout := s.layout
	if s.packV1 {
		layout += " version 1"
	}
	if s.shapes {
		layout += " beside copy"
	}
	if s.function {
		layout += " by a tenant function"
	}
	return fmt.Sprintf("%s, %d proxies, poll %v, skew %v, noise %v, faults from rung %d, fault-free %v, "+
		"GC rules %v, parts of %d, final soak %v, upset %q at rung %d",
		layout, s.proxies, s.timing.Poll, s.skew, s.noise, s.focus, s.faultFree,
		s.ruled, s.partSize, s.finalSoak, s.upset, s.upsetRung)
}

// movers are what operators name. Tenant z is never named, and b follows "*" until it is.
var movers = []string{"a", "b", tenants.Everyone}

const strayKey = "a#u1"

// fitKeys returns the rows that have a tenant, in order. Under pack, those of one user share a target row.
func (s scenario) fitKeys() []string {
	return []string{"a#u1#p1", "a#u1#p2", "a#u2#p1", "b#u1#p1", "b#u1#p2", "z#u1#p1", "z#u3#p1"}
}

// keys returns the rows in use, in order.
func (s scenario) keys() []string {
	if s.stray {
		return append([]string{strayKey}, s.fitKeys()...)
	}
	return s.fitKeys()
}

// A failure to register shows as a configuration that is refused.
var _ = tenants.Register("first", 1, func(fields ...string) (string, bool) { return fields[0], true })

func (s scenario) configure(cfg *config.Config) {
	cfg.Name, cfg.Key, cfg.Layout, cfg.Timing = "users", "{tenant}#{user}#{period}", testbed.Ordered[s.layout], s.timing
	if s.packV1 {
		cfg.Layout = testbed.PackV1
	}
	if s.function {
		cfg.Tenant = "{first(site)}"
		cfg.Key = strings.ReplaceAll(cfg.Key, "tenant", "site")
		cfg.Layout.Key = strings.ReplaceAll(cfg.Layout.Key, "tenant", "site")
	}
	if s.shapes {
		packed := config.Shape{Key: strings.Replace(cfg.Key, "{user}", "u1", 1), Layout: cfg.Layout}
		packed.Layout.Key = strings.Replace(cfg.Layout.Key, "{user}", "u1", 1)
		cfg.Shapes = []config.Shape{packed, {Key: cfg.Key}}
		cfg.Key = ""
		cfg.Layout = config.Layout{}
	}
	cfg.Source = testbed.Place(testbed.Source)
	cfg.Target = testbed.Place(testbed.Target)
	cfg.Gates.Soak, cfg.Gates.FinalSoak, cfg.Gates.MaxLatencyRatio = 0, s.finalSoak, 1e9
}

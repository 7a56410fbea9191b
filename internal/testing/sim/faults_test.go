package sim

import (
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// storm is the state of a run's faults.
type storm struct {
	mu       sync.Mutex
	until    time.Time // no fault begins after it; zero before the storm
	episodes int
	troubles []trouble
	dead     []string // processes, by name
}

// trouble makes a share of calls go wrong for a while. An empty seat, table or method stands for all.
type trouble struct {
	seat, table, method string
	mishaps             []mishap
	share               float64
	until               time.Time
}

func (t trouble) hits(c *call) bool {
	return (t.seat == "" || t.seat == c.p.seat.name) && (t.table == "" || t.table == c.table) &&
		strings.HasSuffix(c.method, t.method)
}

type mishap string

const (
	slowRequest mishap = "slow request"
	slowReply   mishap = "slow reply"
	failed      mishap = "error"
	denied      mishap = "definite error"
	hung        mishap = "hang"
	lostReply   mishap = "lost reply"
	late        mishap = "late request"
	cutShort    mishap = "partial answer"
)

var mishaps = []mishap{
	slowRequest, slowRequest, slowReply, slowReply, failed, denied, hung, lostReply, late, late, cutShort,
}

var (
	errInjected = status.Error(codes.Unavailable, "injected")
	errDenied   = status.Error(codes.PermissionDenied, "injected")
)

func (s *storm) begin(length time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until.IsZero() {
		s.until = time.Now().Add(length)
	}
}

func (s *storm) raging() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.until)
}

func (s *storm) add(t trouble) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.troubles = append(s.troubles, t)
}

// bury kills p, and lets operators know that it is dead.
func (s *storm) bury(p *process) {
	p.kill()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dead = append(s.dead, p.name)
}

func (s *storm) isDead(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.dead, name)
}

func (w *world) mishapOf(c *call, d dice) mishap {
	s, now := &w.storm, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.troubles {
		if now.Before(t.until) && t.hits(c) && d.chance(t.share) {
			return pick(d, t.mishaps...)
		}
	}
	if now.Before(s.until) && w.ending.Err() == nil && d.chance(w.noise) {
		return pick(d, mishaps...)
	}
	return ""
}

// fateOf keeps the one assumption about the network: no request lands later than grace after its
// deadline, by anybody's clock.
func (w *world) fateOf(c *call) fate {
	d, timeout := c.dice(), w.timing.WriteTimeout
	if deadline, ok := c.ctx.Deadline(); ok {
		timeout = time.Until(deadline)
	}
	latest := timeout + w.timing.Grace - w.skew - time.Millisecond
	leg := func() time.Duration {
		return 200*time.Microsecond + d.upTo(pick[time.Duration](d, 2, 2, 2, 12)*time.Millisecond)
	}
	long := pick(d, d.upTo(100*time.Millisecond), d.upTo(w.timing.Poll), d.upTo(latest), latest-d.upTo(latest/20))
	m := w.mishapOf(c, d)
	f := fate{name: string(m), lands: leg()}
	if c.idlePoll() { // the bulk of all calls; a slow one stands for several that would learn nothing
		f.lands += d.upTo(min(w.leastTiming().WriteTimeout*9/10, 4*w.timing.Poll))
	}
	f.answers = f.lands + leg()
	switch m {
	case "":
		return f
	case slowRequest:
		f.lands = min(long, latest)
		f.answers = f.lands + leg()
	case slowReply:
		f.answers += long
	case failed:
		f.lost, f.err = true, errInjected
	case denied:
		f.lost, f.err = true, errDenied
	case hung:
		f.lost, f.err, f.answers = true, errInjected, timeout+w.timing.Settle()
	case lostReply:
		f.err = errInjected
	case late:
		f.lands, f.err = min(long, latest), errInjected
	case cutShort:
		if bad := d.IntN(2); c.method == "/google.bigtable.v2.Bigtable/MutateRows" {
			f.partial.EntryErr = func(i int, _ []byte) error { return []error{errInjected, nil}[(i+bad)%2] }
		} else {
			f.partial.AfterRows = 1 + bad
		}
	}
	w.count("faults: "+f.name, 1)
	return f
}

// maybeEpisode may start a fault of some length soon, with traffic for a row throughout.
func (w *world) maybeEpisode(d dice, hot string) {
	s := &w.storm
	s.mu.Lock()
	due := time.Now().Before(s.until) && s.episodes < w.episodes && d.chance(0.6)
	if due {
		s.episodes++
	}
	s.mu.Unlock()
	if !due {
		return
	}
	t := w.timing
	// Long enough to be noticed, to lose the lease, to be left behind, or to pass max_stale.
	length := pick(d, d.upTo(t.Settle()), d.upTo(t.Settle()),
		t.Lease+d.upTo(t.Settle()), t.Lease+t.Settle()+d.upTo(2*t.Settle()))
	if t.MaxStale < time.Minute && d.chance(0.15) {
		length = t.MaxStale + d.upTo(4*t.Settle())
	}
	start, own := pick(d, 0, d.upTo(t.Poll), d.upTo(t.Poll)), roll(d.Uint64(), "episode", 0)
	w.after(start, func() { w.episode(own, length) })
	for range 2 + min(6, int(2*length/t.Settle())) {
		w.flurry(d, start+d.upTo(length+t.Poll), hot)
	}
}

var faultyTables = []string{testbed.Source, testbed.Target, testbed.Target, testbed.Control, testbed.Journal, ""}

func (w *world) episode(d dice, length time.Duration) {
	s, until := pick(d, w.fleet...), time.Now().Add(length)
	p := s.current.Load()
	kind := pick(d, "sick table", "sick table", "sick table", "cut off", "cut off", "frozen", "crashed", "restarted")
	w.count("faults: "+kind, 1)
	w.note(p.name, "episode: %s, for %v", kind, length)
	switch kind {
	case "sick table":
		t := trouble{seat: pick(d, "", s.name), table: pick(d, faultyTables...), share: pick(d, 0.2, 0.5, 1), until: until}
		t.mishaps = pick(d, mishaps, []mishap{pick(d, mishaps...)}, []mishap{late, slowRequest}, []mishap{denied})
		t.method = pick(d, "", "", "ReadRows", "CheckAndMutateRow", "/MutateRow")
		w.note("network", "%+v", t)
		w.storm.add(t)
	case "cut off":
		w.storm.add(trouble{
			seat: s.name, table: testbed.Control, mishaps: []mishap{pick(d, failed, hung)}, share: 1, until: until,
		})
	case "frozen":
		p.frozenUntil.Store(int64(w.now() + length))
	default:
		w.restart(d, s, kind == "crashed")
	}
}

// restart replaces the proxy in s, unless that is being done already.
func (w *world) restart(d dice, s *seat, crash bool) {
	p := s.current.Load()
	if !p.restarting.CompareAndSwap(false, true) {
		return
	}
	if crash {
		time.Sleep(d.upTo(10 * time.Millisecond))
		w.storm.bury(p)
	}
	w.actors.Go(func() { w.stopProxy(p) })
	time.Sleep(d.upTo(w.timing.Poll))
	w.startProxy(s)
}

// calm ends every fault of the network.
func (s *storm) calm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.until, s.troubles = time.Now(), nil
}

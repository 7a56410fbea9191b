package sim

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// retiming has somebody change the timings to others and back, soon after a tenant first reaches a rung. It excuses
// nothing. Proxies and operators keep the first timings in their files throughout.
type retiming struct {
	other config.Timing // zero for no change
	rung  tenants.Rung
	// everyStep keeps the operators waiting, and changes to and fro until init has been killed at each of its calls.
	everyStep bool
}

// retimingState is how far a run's change of timings has come.
type retimingState struct {
	due, holdsOperators atomic.Bool
	// wanted is what the file says with which init is run, if it has been edited.
	wanted atomic.Pointer[config.Timing]
}

func (s *scenario) chooseRetiming(d dice) {
	if d.chance(0.3) && (s.upset == noUpset || s.upset.losesLog() || s.upset.changesSchema()) {
		s.retiming = retiming{other: s.otherTiming(d), rung: pick[tenants.Rung](d, 1, 2, 4, 4, 4, 6)}
	}
}

// otherTiming makes some values longer and some shorter. The network keeps to the first grace, so that is the least.
func (s *scenario) otherTiming(d dice) config.Timing {
	t := s.timing
	t.Lease = pick(d, t.Lease/2, 2*t.Lease, 3*t.Lease)
	t.Poll = min(pick(d, t.Poll/2, t.Poll), t.Lease/2)
	t.WriteTimeout = pick(d, t.WriteTimeout/2, 3*t.WriteTimeout)
	t.MaxStale = max(pick(d, t.MaxStale/2, 2*t.MaxStale), t.Lease)
	if !s.ruled && !s.upset.changesSchema() { // the checks of cells that expire go by one grace
		t.Grace = pick(d, t.Grace, 2*t.Grace)
	}
	return t
}

// leastTiming returns a lease and a write timeout that no process of the run has less than.
func (s *scenario) leastTiming() config.Timing {
	t := s.timing
	if other := s.retiming.other; other.Lease > 0 {
		t.Lease = min(t.Lease, other.Lease)
		t.WriteTimeout = min(t.WriteTimeout, other.WriteTimeout)
	}
	return t
}

func (w *world) planRetiming(e log.Entry) {
	r := w.retiming
	if r.other.Lease == 0 || e.Kind != log.KindMove || e.To < r.rung || w.retimed.due.Swap(true) {
		return
	}
	d := roll(w.seed, "retiming", 1)
	w.retimed.holdsOperators.Store(r.everyStep)
	w.after(d.upTo(w.timing.Settle()), func() {
		defer w.retimed.holdsOperators.Store(false)
		admin := &seat{name: "timekeeper"}
		sets := []config.Timing{r.other, w.timing}
		if r.everyStep {
			for n := int64(1); w.retime(d, admin, sets[(n+1)%2], n); n++ {
				w.count("steps at which a change of timings was killed", 1)
			}
			return
		}
		for _, timing := range sets[:1+d.IntN(2)] {
			w.retime(d, admin, timing, d.Int64N(45))
			_ = bt.Sleep(w.ending, d.upTo(4*w.timing.Settle())) // retime checks it
		}
	})
}

// retime runs init under traffic until it has changed the timings. The first run is killed at that call, if it
// makes so many, which retime reports.
func (w *world) retime(d dice, admin *seat, timing config.Timing, killAt int64) (killed bool) {
	w.retimed.wanted.Store(&timing)
	for run := 0; w.ending.Err() == nil; run++ {
		hot := pick(d, w.fitKeys()...)
		w.flurry(d, d.upTo(2*w.timing.Poll), hot)
		w.maybeEpisode(d, hot)
		p := w.newProcess(admin)
		if run == 0 {
			p.callsLeft.Store(killAt)
		}
		stop := context.AfterFunc(w.ending, p.kill)
		err := w.runInit(p)
		stop()
		w.note(p.name, "init with %+v: %v", timing, err)
		killed = killed || p.alive.Err() != nil
		w.storm.bury(p)
		if err == nil {
			w.checkRetimed(timing)
			return killed
		}
		_ = bt.Sleep(w.ending, d.upTo(w.timing.Poll)) // the loop checks it
	}
	return false
}

func (w *world) checkRetimed(timing config.Timing) {
	w.count("changes of timings", 1)
	state := w.log.Load()
	if w.upset == noUpset && w.faultFree && !state.Finished() && state.Timings.Own() != timing {
		w.fail("init has succeeded, and the log has the timings %+v, not %+v", state.Timings.Own(), timing)
	}
}

func TestTimingsChangeAtSwitchReadWithInitKilledAtEveryStep(t *testing.T) {
	for _, seed := range []uint64{24, 26} { // without faults, and with
		s := newScenario(seed)
		s.upset = noUpset
		s.focus = tenants.RungSwitchRead
		s.rollbacks = 0
		s.retiming = retiming{other: s.otherTiming(roll(seed, "retiming", 0)), rung: s.focus, everyStep: true}
		r := simulate(t, s)
		if len(r.problems) > 0 {
			t.Errorf("seed %d (%v):\n%s", seed, s, strings.Join(r.problems, "\n"))
		}
		steps := r.counts["steps at which a change of timings was killed"]
		if entries := r.counts[fmt.Sprint("entries: ", log.KindTiming)]; steps < 20 || entries < 2*steps {
			t.Errorf("seed %d: init was killed at %d steps, and appended %d entries", seed, steps, entries)
		}
	}
}

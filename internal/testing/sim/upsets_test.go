package sim

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// upset is something that people do to a migration, as against a fault of the network or a process.
type upset string

const (
	noUpset          upset = ""
	familyAdded      upset = "family added"
	familyDropped    upset = "family dropped"
	ruleRelaxed      upset = "GC rule relaxed"
	ruleTightened    upset = "GC rule tightened"
	refusedValue     upset = "value that the target refuses"
	bypass           upset = "write behind the proxy"
	targetEmptied    upset = "target emptied"
	targetRowsLost   upset = "target rows dropped"
	targetFamilyLost upset = "target family dropped"
	controlRestored  upset = "control table restored"
	controlLost      upset = "control table lost"
	unfitWrites      upset = "unfit key written during finish"
	tenantSkipped    upset = "tenant to be skipped"
)

// upsets is dealt out by seed, so that any run of this many seeds has each. Its length is prime, which
// keeps it out of step with whatever else goes by the seed's number.
var upsets = []upset{
	familyAdded, noUpset, familyDropped, ruleRelaxed, noUpset, ruleTightened, refusedValue, noUpset,
	bypass, targetEmptied, noUpset, targetRowsLost, targetFamilyLost, noUpset, controlRestored,
	controlLost, noUpset, unfitWrites, tenantSkipped,
}

func upsetNamed(part string) (u upset, found bool) {
	for _, u := range upsets {
		if strings.Contains(string(u), part) {
			return u, true
		}
	}
	return noUpset, false
}

func (u upset) changesSchema() bool {
	return u == familyAdded || u == familyDropped || u == ruleRelaxed || u == ruleTightened
}

func (u upset) damagesTarget() bool {
	return u == targetEmptied || u == targetRowsLost || u == targetFamilyLost
}

func (u upset) losesLog() bool { return u == controlRestored || u == controlLost }

// makesDifferences reports whether the tables may truly differ afterwards, so that an alarm is not false.
func (u upset) makesDifferences() bool {
	return u == bypass || u.damagesTarget() || (u.changesSchema() && u != familyAdded)
}

// upsetState is how far a run's upset has come.
type upsetState struct {
	due, struck atomic.Bool
	// unfitLeft is how many more writes the stray key gets once it stands in the way of finishing.
	unfitLeft atomic.Int64
}

func (w *world) struck(u upset) bool { return w.upset == u && w.progress.struck.Load() }

func (w *world) mayDiffer() bool { return w.progress.struck.Load() && w.upset.makesDifferences() }

// alarm fails the run for a report of differences, unless there may be some.
func (w *world) alarm(format string, args ...any) {
	if w.mayDiffer() {
		w.count("alarms with a cause", 1)
		return
	}
	w.fail(format, args...)
}

// flawless reports whether nothing has happened that could make a request or a command fail.
func (w *world) flawless() bool { return w.faultFree && !w.progress.struck.Load() }

// planUpset has the upset strike soon after a tenant first reaches the seed's rung for it.
func (w *world) planUpset(e log.Entry) {
	if w.upset == noUpset || e.Kind != log.KindMove || e.To < w.upsetRung || w.progress.due.Swap(true) {
		return
	}
	d := roll(w.seed, "upset", 0)
	wait := d.upTo(pick(d, w.timing.Poll/4, w.timing.Settle(), 3*w.timing.Settle()))
	w.after(wait, func() { w.strike(d) })
}

func (w *world) strike(d dice) {
	w.tables.Lock()
	defer w.tables.Unlock()
	if w.log.Load().Finished() {
		return
	}
	w.progress.struck.Store(true)
	w.count("upsets: "+string(w.upset), 1)
	w.note("UPSET", "%s", w.upset)
	switch {
	case w.upset.changesSchema():
		w.changeSchema(d)
	case w.upset.damagesTarget():
		w.damageTarget(d)
	case w.upset.losesLog():
		w.loseLog(d)
	case w.upset == bypass:
		w.writeBehindProxy(d)
	case w.upset == refusedValue:
		w.writeRefusedValues(d)
	case w.upset == unfitWrites:
		w.progress.unfitLeft.Store(2 + d.Int64N(6))
	}
	for range 3 {
		w.flurry(d, d.upTo(w.timing.Settle()), pick(d, w.keys()...))
	}
}

// must fails the run if the simulation's own call to a table has failed.
func (w *world) must(err error) {
	if err != nil {
		w.fail("the simulation's own call failed: %v", err)
	}
}

// aimAtFinish writes the stray key around an entry that finish has appended.
func (w *world) aimAtFinish(d dice) {
	if !w.struck(unfitWrites) || w.log.Load().Rung(w.strayEndsWith()) != tenants.RungStopWrite {
		return
	}
	s := pick(d, w.fleet...)
	w.after(d.upTo(pick(d, 200*time.Millisecond, w.timing.Poll)), func() {
		if w.progress.unfitLeft.Add(-1) < 0 {
			return
		}
		c, cancel := w.connect(s, w.timing.Settle())
		defer cancel()
		if c.write(strayKey, setA) == nil {
			w.count("unfit writes acknowledged during finish", 1)
		}
	})
}

// checkNoStrayIsLeft runs after finish, which no operator has told to leave an unfit row behind.
func (w *world) checkNoStrayIsLeft() {
	r, err := w.table(testbed.Source).Row(context.Background(), strayKey, nil)
	w.must(err)
	if len(r.Cells) > 0 {
		w.fail("the migration finished, and left %s in the source", strayKey)
	}
}

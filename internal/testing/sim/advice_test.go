package sim

import (
	"errors"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// heed does what an error tells an operator to do. It fails the run if nothing can have caused it.
func (o *operator) heed(cmd command, err error) {
	w := o.w
	refusal, refused := errors.AsType[*tenants.Refusal](err)
	switch {
	case cmd.verb == "finish" && w.stray && errors.Is(err, verify.ErrDifferences):
		w.count("finishes refused for an unfit row", 1)
	case errors.Is(err, verify.ErrDifferences) && !errors.Is(err, jobs.ErrFailedKeys):
		w.alarm("%v reported differences: %v", cmd, err)
	case refused:
		w.count("refusals: "+string(refusal.Gate), 1)
		o.heedRefusal(cmd, refusal)
	case w.flawless():
		w.fail("%v failed with no fault: %v", cmd, err)
	case strings.Contains(err.Error(), "migratectl init"), w.progress.struck.Load() && w.upset.damagesTarget():
		o.advise("init") // which mends the tables, or says what is wrong with them
	}
}

func (o *operator) heedRefusal(cmd command, r *tenants.Refusal) {
	switch {
	case strings.Contains(r.Reason, "was emptied"):
		if !o.w.struck(targetEmptied) {
			o.w.fail("a false refusal: %v", r)
		}
		o.startOver.Store(true)
	case strings.Contains(r.Reason, "already holds rows"): // a late sync has reached the new target
		o.startOver.Store(o.w.struck(targetEmptied))
	case strings.HasPrefix(r.Next, "migratectl init"), r.Gate == "doctor" && o.w.progress.struck.Load():
		o.advise("init")
	case r.Gate == "proxy":
		if why := o.w.startError.Swap(nil); why != nil && strings.Contains(*why, "migratectl init") {
			o.advise("init")
		}
	case r.Gate == cutover.GateMatchRate && o.w.mayDiffer() && o.sweptForMatchRate:
		// A mismatch that no repair explains stays on record. This operator knows its cause.
		o.sweptForMatchRate = false
		cmd.overrides = []string{cutover.GateMatchRate}
		o.advice = &cmd
	case r.Gate == cutover.GateMatchRate:
		o.sweptForMatchRate = true
		o.advise("verify", r.Tenants...)
	case r.Gate == "members", r.Gate == "evidence":
		o.advise("evict")
	case r.Gate == "sample":
		o.w.alarm("a sample found a difference: %v", r)
		o.advise("verify", r.Tenants...)
	case r.Gate == "sweep", r.Gate == "stuck", r.Gate == "journal":
		o.advise("verify", r.Tenants...)
	}
}

func (o *operator) advise(verb string, names ...string) {
	o.advice = &command{verb: verb, tenants: names}
}

// heedFailedKeys deletes, through a proxy, the rows that a job says the target cannot hold.
func (o *operator) heedFailedKeys(d dice, failed []jobs.Finding) {
	for _, f := range failed {
		switch {
		case strings.Contains(f.Reason, "migratectl init"):
			o.advise("init")
		case strings.Contains(f.Reason, refusalText):
			c, cancel := o.w.connect(pick(d, o.w.fleet...), 3*o.w.timing.Settle())
			if c.write(f.Key, deleteRow) == nil {
				o.w.count("stuck rows deleted", 1)
			}
			cancel()
		}
	}
}

// heedAudit has the rows that differ repaired, and leaves them behind only if none can be.
func (o *operator) heedAudit(changed []jobs.Finding) {
	if len(changed) == 0 {
		return
	}
	o.w.alarm("finish falsely found rows that were changed behind the proxy: %v", changed)
	if slices.ContainsFunc(changed, func(f jobs.Finding) bool { return !o.w.beyondSaving(f.Key) }) {
		o.advise("verify", named(o.w.log.Load(), tenants.RungStopWrite, tenants.RungStopWrite)...)
		return
	}
	o.advise("finish, accepting changes")
}

// afterEmptying returns the next step on the way back from a target that was emptied.
func (o *operator) afterEmptying(state *log.State) command {
	if moving := named(state, tenants.RungReplicate, tenants.RungSwitchRead); len(moving) > 0 {
		return command{verb: "rollback", to: tenants.Pending, tenants: moving}
	}
	if len(named(state, tenants.RungHandover, tenants.RungFinished)) > 0 {
		return command{verb: "give up"}
	}
	o.w.deleteTarget()
	return command{verb: "init"}
}

// skipping returns the next step towards leaving tenant b behind, or taking it up again at the end.
func (o *operator) skipping(state *log.State, atEnd bool) (cmd command, needed bool) {
	b := state.Of("b")
	switch {
	case !o.w.struck(tenantSkipped) || o.unskipped.Load():
		return cmd, false
	case b.Skipped:
		open := state.CloseSeq == 0 && !state.Finished()
		return command{verb: "unskip", tenants: []string{"b"}}, atEnd && o.w.unskips && open
	case b.Rung == tenants.RungPending:
		return command{verb: "skip", tenants: []string{"b"}}, true
	}
	return command{verb: "rollback", to: tenants.Pending, tenants: []string{"b"}}, b.Rung <= tenants.RungSwitchRead
}

// named returns the movers whose rung lies between two, inclusive, and that are not skipped.
func named(state *log.State, low, high tenants.Rung) []string {
	return slices.DeleteFunc(slices.Clone(movers), func(name string) bool {
		s := state.Of(name)
		return s.Rung < low || s.Rung > high || s.Skipped
	})
}

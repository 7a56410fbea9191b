package rollout

import (
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/internal/schedule"
	"github.com/btmigrate/btmigrate/tenants"
)

// Action is a kind of step.
type Action string

// The actions.
const (
	Advance    Action = "advance" // move Tenants up to To
	Backfill   Action = "backfill"
	Sweep      Action = "sweep"
	Soak       Action = "soak"  // wait for the soak gate
	AwaitHours Action = "hours" // wait for the working hours, or for the time to sweep before them
	Watch      Action = "watch" // see how Tenants fare at To before others follow them
	AwaitGate  Action = "gate"  // wait for a gate that may open by itself
)

// Step is one thing that a rollout does.
type Step struct {
	Wave    string
	Action  Action
	Tenants []string
	// To is the stage that the step leads towards.
	To tenants.Stage
	// Until is when a wait ends, or for [AwaitGate] when the rollout gives up. It is zero for other actions.
	Until time.Time
	// Shut is what [AwaitGate] waits for.
	Shut *tenants.Refusal
}

// planner decides what to do now, from the log alone.
type planner struct {
	cfg   config.Config
	state *log.State
	now   time.Time
}

// next returns the step that is due, or nil if none is left. Every wave reaches switch-read before any goes
// further, so that nothing is irreversible while a later wave may yet show a problem.
func (p planner) next(waves []schedule.Wave, goal tenants.Stage) *Step {
	for i := range waves {
		if step := p.towardsSwitchRead(&waves[i]); step != nil {
			return step
		}
	}
	if goal == tenants.SwitchRead {
		return nil
	}
	for i := range waves {
		if step := p.towardsStopWrite(&waves[i], waves[:i]); step != nil {
			return step
		}
	}
	return nil
}

// towardsSwitchRead returns the first thing that any tenant of the batch lacks. So those that are behind catch up,
// and one scan serves them all.
func (p planner) towardsSwitchRead(w *schedule.Wave) *Step {
	var batch []string
	if batches := w.Batches(p.state); len(batches) > 0 {
		batch = batches[0]
	}
	if halfway := p.at(tenants.RungStrict, batch); len(halfway) > 0 {
		batch = halfway // their writes need the target, so they must not wait for the others' scans
	} else if step := p.watch(w); step != nil {
		return step
	}
	if pending := p.at(tenants.RungPending, batch); len(pending) > 0 {
		return p.advance(w, pending, tenants.Replicate)
	}
	if names := pick.Where(p.state, batch, schedule.LacksBackfill); len(names) > 0 {
		return newStep(w, Backfill, names, tenants.Verify)
	}
	if copied := p.at(tenants.RungReplicate, batch); len(copied) > 0 {
		return p.advance(w, copied, tenants.Verify)
	}
	if names := pick.Where(p.state, batch, schedule.LacksSweep); len(names) > 0 {
		return newStep(w, Sweep, names, tenants.SwitchRead)
	}
	soakEnd := func(s log.Standing) time.Time { return s.VerifyAt.Add(p.cfg.Gates.Soak) }
	if step := p.wait(w, Soak, p.at(tenants.RungVerify, batch), tenants.SwitchRead, soakEnd); step != nil {
		return step
	}
	return p.advance(w, batch, tenants.SwitchRead)
}

// watch gives the guard time to judge the slice that last switched, so that a bad one halts the rollout.
func (p planner) watch(w *schedule.Wave) *Step {
	end := func(s log.Standing) time.Time { return s.SwitchAt.Add(schedule.Watch(p.cfg)) }
	return p.wait(w, Watch, p.at(tenants.RungSwitchRead, w.All()), tenants.SwitchRead, end)
}

// towardsStopWrite leaves the final sweep until every wait is over, so that its proof is fresh at the one step that
// cannot be undone.
func (p planner) towardsStopWrite(w *schedule.Wave, earlier []schedule.Wave) *Step {
	todo, _ := w.Short(p.state, tenants.RungStopWrite)
	if len(todo) == 0 {
		return nil
	}
	if halfway := p.at(tenants.RungHandover, todo); len(halfway) > 0 {
		todo = halfway // past the point of no return, they have nothing to wait for
	} else if step := p.trial(w, todo, earlier); step != nil {
		return step
	}
	if names := pick.Where(p.state, todo, schedule.LacksSweep); len(names) > 0 {
		return newStep(w, Sweep, names, tenants.StopWrite)
	}
	soakEnd := func(s log.Standing) time.Time { return s.SoakAt.Add(p.cfg.Gates.FinalSoak) }
	if step := p.wait(w, Soak, p.at(tenants.RungSwitchRead, todo), tenants.StopWrite, soakEnd); step != nil {
		return step
	}
	if schedule.LacksFinalSweep(p.cfg, p.state, todo, schedule.Open(p.cfg, p.now)) {
		start := schedule.FinalSweepStart(p.cfg, p.now, schedule.SweepTakes(p.cfg, p.state, todo))
		return p.notBefore(start, newStep(w, Sweep, todo, tenants.StopWrite))
	}
	return p.advance(w, todo, tenants.StopWrite)
}

// trial waits until the earlier waves have been at stop-write for the final soak, and this one's last slice for
// its share of that.
func (p planner) trial(w *schedule.Wave, todo []string, earlier []schedule.Wave) *Step {
	first := true
	for i := range earlier {
		count, since := earlier[i].Stopped(p.state)
		if step := p.watchStopped(&earlier[i], since.Add(p.cfg.Gates.FinalSoak)); step != nil {
			return step
		}
		first = first && count == 0
	}
	count, since := w.Stopped(p.state)
	if count == 0 {
		return nil
	}
	trial := schedule.Trial{
		Since: since, First: first && count <= w.Slice,
		Left: len(w.Slices(todo)), ProofExpires: schedule.ProofExpires(p.state, todo),
	}
	return p.watchStopped(w, trial.End(p.cfg, w))
}

func (p planner) watchStopped(w *schedule.Wave, until time.Time) *Step {
	end := func(log.Standing) time.Time { return until }
	return p.wait(w, Watch, p.at(tenants.RungStopWrite, w.All()), tenants.StopWrite, end)
}

func (p planner) at(rung tenants.Rung, names []string) []string {
	return pick.Where(p.state, names, func(s log.Standing) bool { return s.Rung == rung })
}

func newStep(w *schedule.Wave, action Action, names []string, to tenants.Stage) *Step {
	return &Step{Wave: w.Name, Action: action, Tenants: slices.Sorted(slices.Values(names)), To: to}
}

// advance moves the first slice of names, in the working hours. It returns nil if there are none.
func (p planner) advance(w *schedule.Wave, names []string, to tenants.Stage) *Step {
	if len(names) == 0 {
		return nil
	}
	return p.notBefore(schedule.Open(p.cfg, p.now), newStep(w, Advance, w.Slices(names)[0], to))
}

// notBefore puts a step off, if it is too early for it.
func (p planner) notBefore(start time.Time, step *Step) *Step {
	if start.After(p.now) {
		step.Action = AwaitHours
		step.Until = start
	}
	return step
}

// wait returns a wait for those of names whose end has not come, or nil if there are none.
func (p planner) wait(
	w *schedule.Wave, action Action, names []string, to tenants.Stage, end func(log.Standing) time.Time,
) *Step {
	names = pick.Where(p.state, names, func(s log.Standing) bool { return end(s).After(p.now) })
	if len(names) == 0 {
		return nil
	}
	step := newStep(w, action, names, to)
	for _, name := range names {
		step.Until = schedule.Later(step.Until, end(p.state.Of(name)))
	}
	return step
}

package rollout

import (
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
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
	AwaitHours Action = "hours" // wait for the working hours
	Watch      Action = "watch" // give the guard time to judge a wave that has just switched
)

// Step is one thing that a rollout does.
type Step struct {
	Wave    string
	Action  Action
	Tenants []string
	// To is the stage that the step leads towards.
	To tenants.Stage
	// Until is when a wait ends. It is zero for other actions.
	Until time.Time
}

// nextStep decides what to do now, from the log alone. Every wave reaches switch-read before any
// goes further, so that nothing is irreversible while a later wave may yet show a problem.
func nextStep(cfg config.Config, waves []wave, state *log.State, goal tenants.Stage, now time.Time) (_ Step, ok bool) {
	for _, rung := range []tenants.Rung{tenants.RungSwitchRead, goal.Rung()} {
		for i := range waves {
			w := &waves[i]
			if slice := w.nextSlice(state, rung); len(slice) > 0 {
				step := withinHours(cfg.Rollout.Hours, sliceStep(cfg.Gates, state, slice, now), now)
				step.Wave = w.Name
				return step, true
			}
			if step := watchStep(cfg, w, state); now.Before(step.Until) {
				return step, true
			}
		}
	}
	return Step{}, false
}

// need is one thing that a tenant may lack on its way up.
type need struct {
	action Action
	to     tenants.Stage
	// lacks is asked only of tenants that are short of the stage.
	lacks func(config.Gates, log.Standing, time.Time) bool
	// until, for a wait, is when it ends.
	until func(config.Gates, log.Standing) time.Time
}

// needs are in order. The last sweep follows the last soak, so that its proof is fresh at the one
// step that cannot be undone.
var needs = []need{
	{action: Advance, to: tenants.Replicate},
	{action: Backfill, to: tenants.Verify, lacks: lacksBackfill},
	{action: Advance, to: tenants.Verify},
	{action: Sweep, to: tenants.SwitchRead, lacks: lacksSweep},
	{action: Soak, to: tenants.SwitchRead, until: soakEnd},
	{action: Advance, to: tenants.SwitchRead},
	{action: Sweep, to: tenants.StopWrite, lacks: lacksSweep},
	{action: Soak, to: tenants.StopWrite, until: finalSoakEnd},
	{action: Sweep, to: tenants.StopWrite, lacks: lacksFinalSweep},
	{action: Advance, to: tenants.StopWrite},
}

func soakEnd(g config.Gates, s log.Standing) time.Time { return s.VerifyAt.Add(g.Soak) }

func finalSoakEnd(g config.Gates, s log.Standing) time.Time { return s.SoakAt.Add(g.FinalSoak) }

func lacksBackfill(_ config.Gates, s log.Standing, _ time.Time) bool { return !s.Backfilled }

func lacksSweep(_ config.Gates, s log.Standing, _ time.Time) bool { return !s.Swept }

func lacksFinalSweep(g config.Gates, s log.Standing, now time.Time) bool {
	return s.Rung < tenants.RungHandover && !s.SweptAfterSoak(g.FinalSoak, now)
}

// sliceStep returns the first thing that any of a slice lacks, for all who lack it. So those that are
// behind catch up, and one scan serves them all.
func sliceStep(gates config.Gates, state *log.State, slice []string, now time.Time) (step Step) {
	for _, n := range needs {
		step = Step{Action: n.action, To: n.to}
		for _, name := range slice {
			s := state.Of(name)
			if s.Rung >= n.to.Rung() || (n.lacks != nil && !n.lacks(gates, s, now)) {
				continue
			}
			if n.until != nil {
				until := n.until(gates, s)
				if !now.Before(until) || s.Rung.Transient() {
					continue
				}
				step.Until = later(step.Until, until)
			}
			step.Tenants = append(step.Tenants, name)
		}
		if len(step.Tenants) > 0 {
			break
		}
	}
	return step
}

// withinHours puts off a move, and the last sweep, until the working hours.
func withinHours(hours *config.Hours, step Step, now time.Time) Step {
	if hours != nil && (step.Action == Advance || (step.Action == Sweep && step.To == tenants.StopWrite)) {
		if opens := hours.Next(now); opens.After(now) {
			step.Action = AwaitHours
			step.Until = opens
		}
	}
	return step
}

// watchStep keeps a wave open for a guard's window after its last switch, so that a bad wave halts
// the rollout before the next begins. Whoever asks for a shorter soak gets a watch as short.
func watchStep(cfg config.Config, w *wave, state *log.State) Step {
	step := Step{Wave: w.Name, Action: Watch, To: tenants.SwitchRead}
	watch := func(name string) {
		if s := state.Of(name); s.Rung == tenants.RungSwitchRead {
			step.Tenants = append(step.Tenants, name)
			step.Until = later(step.Until, s.SwitchAt.Add(min(cfg.Guard.Window, cfg.Gates.Soak)))
		}
	}
	for _, name := range w.members {
		watch(name)
	}
	if w.Rest {
		watch(tenants.Everyone)
	}
	return step
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

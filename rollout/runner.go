package rollout

import (
	"context"
	"reflect"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/schedule"
	"github.com/btmigrate/btmigrate/tenants"
)

// runner is one call of [Run]. It belongs to one goroutine.
type runner struct {
	*session
	opts  Options
	goal  tenants.Stage
	specs []config.Wave
	// through is how many of the waves it takes.
	through int
	known   *roster.Roster
	canary  *canary

	state   *log.State // as last read
	step    Step       // the one in hand
	stepSeq int64      // the log's last entry when that was chosen
}

// drive takes steps until none is left, or one fails in a way that waiting does not cure.
func (r *runner) drive(ctx context.Context) error {
	pause := bt.NewBackoff(interval.OutageBackoff(r.cfg.LiveTiming()))
	troubles := troubles{}
	for {
		done, err := r.turn(ctx)
		switch {
		case done:
			return nil
		case err == nil:
			clear(troubles)
			pause.Reset()
			continue
		case ctx.Err() != nil:
			return err
		}
		if !r.bearWith(ctx, err, troubles) {
			return err
		}
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}

// turn reads the log, and takes the step that it calls for.
func (r *runner) turn(ctx context.Context) (done bool, err error) {
	state, err := r.control.State(ctx)
	if err != nil {
		return false, err
	}
	r.state = state
	if state.Seq == r.stepSeq && r.cfg.Now().Before(r.step.Until) {
		return false, r.take(ctx, r.step) // nothing has changed what there is to wait for
	}
	if err := guardsVerdict(r.cfg, state); err != nil {
		return false, err
	}
	waves, _ := schedule.Assign(r.cfg, r.specs, r.known, state)
	step := r.next(waves)
	if step == nil {
		return true, nil
	}
	if step.Action == AwaitHours {
		if err := r.driver.StepBack(ctx, step.Tenants); err != nil { // a killed run may have left them halfway
			return false, err
		}
	}
	if !reflect.DeepEqual(*step, r.step) {
		r.announce(*step)
	}
	r.step = *step
	r.stepSeq = state.Seq
	return false, r.take(ctx, *step)
}

func (r *runner) next(waves []schedule.Wave) *Step {
	return planner{cfg: r.cfg, state: r.state, now: r.cfg.Now()}.next(waves[:r.through], r.goal)
}

func (r *runner) announce(step Step) {
	if r.opts.OnStep != nil {
		r.opts.OnStep(step)
	}
}

func (r *runner) take(ctx context.Context, step Step) error {
	r.incidents.end(ctx, topicHalted) // so that another halt pages again
	if !step.Until.IsZero() {
		// It wakes now and then, as a hold or a release may change what there is to wait for.
		return bt.Sleep(ctx, min(step.Until.Sub(r.cfg.Now()), r.cfg.LiveTiming().Lease))
	}
	if err := r.mayTake(ctx, step); err != nil {
		return err
	}
	if step.Action != Advance {
		return r.scan(ctx, step)
	}
	_, err := r.driver.Advance(ctx, cutover.Move{
		Tenants: step.Tenants, To: step.To, Reason: "rollout, wave " + step.Wave,
		Confirm: r.opts.Confirm, Unattended: true,
	})
	return err
}

// mayTake asks the canary afresh, as its last word may be a window old or, after a restart, not yet given.
func (r *runner) mayTake(ctx context.Context, step Step) error {
	if r.state.Rung(step.Tenants[0]) == tenants.RungHandover {
		return nil // they are past the point of no return
	}
	if step.To == tenants.StopWrite {
		if err := r.needCanary(ctx); err != nil {
			return err
		}
	}
	return r.canary.check(ctx)
}

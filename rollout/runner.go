package rollout

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// runner is one call of [Run]. It belongs to one goroutine.
type runner struct {
	*session
	opts  Options
	goal  tenants.Stage
	specs []config.Wave
	known *roster.Roster

	state *log.State // as last read
	step  Step       // the one in hand
}

// drive takes steps until none is left, or one fails in a way that waiting does not cure.
func (r *runner) drive(ctx context.Context) error {
	timing := r.cfg.Timing
	pause := bt.NewBackoff(interval.OutageBackoff(timing))
	var failingSince, lastFailure time.Time
	for {
		done, err := r.turn(ctx)
		switch {
		case done:
			return nil
		case err == nil:
			failingSince = time.Time{}
			pause.Reset()
			continue
		case ctx.Err() != nil:
			return err
		}
		patience := patienceWith(err, timing)
		// A job that worked for long between two errors has met two outages, not one.
		if failingSince.IsZero() || time.Since(lastFailure) > timing.MaxStale {
			failingSince = time.Now()
		}
		lastFailure = time.Now()
		if time.Since(failingSince) >= patience {
			return err
		}
		r.cfg.Logger.WarnContext(ctx, "trying again",
			"wave", r.step.Wave, "step", string(r.step.Action), "error", err)
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}

// patienceWith returns how long to go on trying after err.
func patienceWith(err error, t config.Timing) time.Duration {
	refusal, refused := errors.AsType[*tenants.Refusal](err)
	switch {
	case errors.Is(err, verify.ErrDifferences), errors.Is(err, jobs.ErrFailedKeys):
		return 0
	case !refused && bt.Transient(err):
		return t.MaxStale
	case !refused:
		return 0
	}
	switch refusal.Gate {
	case tenants.GateMembers, tenants.GateEvidence: // a proxy that died stops counting after this long
		return t.MaxStale + 2*t.Settle()
	case tenants.GateProxy, tenants.GateServices: // the fleet may be restarting
		return t.Lease
	case tenants.GateHold, tenants.GateStage, tenants.GateBackfill, tenants.GateSweep, tenants.GateSoak:
		return t.Lease // somebody changed the log; the next step allows for it
	}
	return 0
}

// turn reads the log, and takes the step that it calls for.
func (r *runner) turn(ctx context.Context) (done bool, err error) {
	state, err := r.control.State(ctx)
	if err != nil {
		return false, err
	}
	r.state = state
	if err := guardsVerdict(r.cfg, state); err != nil {
		return false, err
	}
	waves, _ := assign(r.cfg, r.specs, r.known, state)
	step, ok := nextStep(r.cfg, waves, state, r.goal, r.cfg.Now())
	if !ok {
		return true, nil
	}
	if step.Action == AwaitHours {
		if err := r.driver.StepBack(ctx, step.Tenants); err != nil { // a killed run may have left them halfway
			return false, err
		}
	}
	if !reflect.DeepEqual(step, r.step) {
		r.step = step
		if r.opts.OnStep != nil {
			r.opts.OnStep(step)
		}
	}
	return false, r.take(ctx, step)
}

func (r *runner) take(ctx context.Context, step Step) (err error) {
	progress := func(p jobs.Progress) {
		if r.opts.OnProgress != nil {
			r.opts.OnProgress(step, p)
		}
	}
	switch step.Action {
	case Advance:
		_, err = r.driver.Advance(ctx, cutover.Move{
			Tenants: step.Tenants, To: step.To, Reason: "rollout, wave " + step.Wave,
			Confirm: r.opts.Confirm, Unattended: true,
		})
	case Backfill:
		_, err = backfill.Run(ctx, r.cfg, backfill.Options{
			Tenants: step.Tenants, Workers: r.opts.Workers, Rate: r.opts.Rate, OnProgress: progress,
		})
	case Sweep:
		_, err = verify.Sweep(ctx, r.cfg, verify.Options{
			Tenants: step.Tenants, Workers: r.opts.Workers, Rate: r.opts.Rate, OnProgress: progress,
		})
	case Soak, AwaitHours, Watch:
		// It wakes now and then, as a hold or a release may change what there is to wait for.
		err = bt.Sleep(ctx, min(step.Until.Sub(r.cfg.Now()), r.cfg.Timing.Lease))
	}
	return err
}

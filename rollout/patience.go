package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/tenants"
)

// trouble is a run of failures that have one cause.
type trouble struct{ last, giveUp time.Time }

// troubles are those since the last step that succeeded, by the gate that refused. Other errors have no gate.
type troubles map[tenants.Gate]trouble

// bearWith reports whether to try again after err, and says so.
func (r *runner) bearWith(ctx context.Context, err error, all troubles) bool {
	var gate tenants.Gate
	refusal, refused := errors.AsType[*tenants.Refusal](err)
	if refused {
		gate = refusal.Gate
	}
	t := all[gate]
	// A job that worked for long between two errors has met two outages, not one.
	fresh := time.Since(t.last) > r.cfg.LiveTiming().MaxStale
	t.last = time.Now()
	if fresh {
		t.giveUp = t.last.Add(r.patienceWith(ctx, refusal))
	}
	all[gate] = t

	switch {
	case task.ReachedEnd(err), !refused && !bt.Transient(err), !t.last.Before(t.giveUp):
		return false
	case !refused || r.step.Action != Advance:
		r.cfg.Logger.WarnContext(ctx, "trying again", "wave", r.step.Wave, "step", string(r.step.Action), "error", err)
	case fresh:
		wait := r.step
		wait.Action = AwaitGate
		wait.Until = r.cfg.Now().Add(time.Until(t.giveUp))
		wait.Shut = refusal
		r.announce(wait)
	}
	return true
}

// patienceWith returns how long a gate is given to open by itself, or with no refusal an outage to end.
func (r *runner) patienceWith(ctx context.Context, refusal *tenants.Refusal) time.Duration {
	t := r.cfg.LiveTiming()
	if refusal == nil {
		return t.MaxStale
	}
	switch refusal.Gate {
	case tenants.GateMembers, tenants.GateEvidence:
		// A proxy that died stops counting after its own max_stale, which may be longer than today's.
		until, _ := r.driver.SilentUntil(ctx, r.step.Tenants) // without it, today's has to do
		return max(t.MaxStale, until.Sub(r.cfg.Now())) + 2*t.Settle()
	case tenants.GateProxy, tenants.GateServices: // the fleet may be restarting
		return t.Lease
	case tenants.GateHold, tenants.GateStage, tenants.GateBackfill, tenants.GateSweep, tenants.GateSoak:
		return t.Lease // somebody changed the log; the next step allows for it
	}
	if refusal.MayOpen { // with more traffic, or as the journal drains
		return max(t.MaxStale, r.cfg.Gates.Soak)
	}
	return 0
}

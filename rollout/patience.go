package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/tenants"
)

// trouble is a run of failures that have one cause.
type trouble struct{ first, last time.Time }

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
		t.first = t.last
	}
	all[gate] = t

	var patience time.Duration
	switch {
	case task.ReachedEnd(err):
	case refused:
		patience = patienceWith(refusal, r.cfg)
	case bt.Transient(err):
		patience = r.cfg.LiveTiming().MaxStale
	}
	switch {
	case time.Since(t.first) >= patience:
		return false
	case !refused || r.step.Action != Advance:
		r.cfg.Logger.WarnContext(ctx, "trying again", "wave", r.step.Wave, "step", string(r.step.Action), "error", err)
	case fresh:
		wait := r.step
		wait.Action = AwaitGate
		wait.Until = r.cfg.Now().Add(patience)
		wait.Shut = refusal
		r.announce(wait)
	}
	return true
}

// patienceWith returns how long a gate is given to open by itself.
func patienceWith(refusal *tenants.Refusal, cfg config.Config) time.Duration {
	t := cfg.LiveTiming()
	switch refusal.Gate {
	case tenants.GateMembers, tenants.GateEvidence: // a proxy that died stops counting after this long
		return t.MaxStale + 2*t.Settle()
	case tenants.GateProxy, tenants.GateServices: // the fleet may be restarting
		return t.Lease
	case tenants.GateHold, tenants.GateStage, tenants.GateBackfill, tenants.GateSweep, tenants.GateSoak:
		return t.Lease // somebody changed the log; the next step allows for it
	}
	if refusal.MayOpen { // with more traffic, or as the journal drains
		return max(t.MaxStale, cfg.Gates.Soak)
	}
	return 0
}

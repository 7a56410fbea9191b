package rollout

import (
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// guardsVerdict returns a refusal while a guard's rollback, or the canary's hold, is the last word on any tenant.
// That is read from the log, so a restart does not lift it. A person does: a release, a hold, a skip or a move
// each replaces the guard's note.
func guardsVerdict(cfg config.Config, state *log.State) error {
	var rolledBack, failing []string
	for name, s := range state.All() {
		switch {
		case !s.StoppedByGuard():
		case s.RolledBack:
			rolledBack = append(rolledBack, name)
		default:
			failing = append(failing, name)
		}
	}
	slices.Sort(rolledBack)
	slices.Sort(failing)
	switch {
	case len(failing) > 0:
		return refusalForFailing(cfg, state, failing)
	case len(rolledBack) > 0:
		return refusalForRolledBack(cfg, state, rolledBack)
	}
	return nil
}

func refusalForFailing(cfg config.Config, state *log.State, names []string) error {
	return &tenants.Refusal{
		Gate: tenants.GateGuard, Tenants: names,
		Reason: strings.TrimPrefix(state.Of(names[0]).Note, log.GuardNote),
		Next: "there is no way back from stop-write, so mend the cause; then " + suggest.Release.For(cfg, names) +
			", which starts the time on trial again, and run the rollout again",
	}
}

func refusalForRolledBack(cfg config.Config, state *log.State, names []string) error {
	leaveOut := suggest.Hold.For(cfg, names)
	// Holding them again would record nothing.
	if slices.ContainsFunc(names, func(name string) bool { return state.Of(name).Held }) {
		leaveOut = "that and then " + leaveOut
	}
	return &tenants.Refusal{
		Gate: tenants.GateGuard, Tenants: names,
		Reason: "rolled back to verify, as " + strings.TrimPrefix(state.Of(names[0]).Note, log.GuardNote),
		Next: "the rollout stays halted until you decide: find the cause, then " + suggest.Release.For(cfg, names) +
			" to try again, or " + leaveOut + " to go on with the others; then " + suggest.Rollout.Line(cfg),
	}
}

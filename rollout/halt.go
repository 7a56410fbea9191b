package rollout

import (
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// guardsVerdict returns a refusal while a guard's rollback is the last word on any tenant. That is
// read from the log, so a restart does not lift it. A person does: a release, a hold, a skip or a move
// each replaces the guard's note.
func guardsVerdict(cfg config.Config, state *log.State) error {
	if state.RollbackSeq == 0 {
		return nil
	}
	var names []string
	held := false
	for name, s := range state.All() {
		if s.RolledBack && strings.HasPrefix(s.Note, reasonPrefix) {
			names = append(names, name)
			held = held || s.Held
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	leaveOut := suggest.Hold.For(cfg, names)
	if held { // holding them again would record nothing
		leaveOut = "that and then " + leaveOut
	}
	return &tenants.Refusal{
		Gate: tenants.GateGuard, Tenants: names,
		Reason: "rolled back to verify, as " + strings.TrimPrefix(state.Of(names[0]).Note, reasonPrefix),
		Next: "the rollout stays halted until you decide: find the cause, then " + suggest.Release.For(cfg, names) +
			" to try again, or " + leaveOut + " to go on with the others; then " + suggest.Rollout.Line(cfg),
	}
}

package control

import (
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Leniency says how far a process's key, layout, exclusions and target may be from the log's.
type Leniency int

const (
	// OnlyCurrent is for a driver or a job, which would act on the wrong rows.
	OnlyCurrent Leniency = iota
	// AlsoFormer is for a proxy, which with a file from before an amendment can still serve from the source.
	AlsoFormer
	// AnyDefinition is for init, doctor and abort, which deal with the difference themselves.
	AnyDefinition
)

// Accept sets the leniency. Call it before c is shared.
func (c *Control) Accept(leniency Leniency) { c.leniency = leniency }

// Redefines reports whether the configuration has another key, layout, exclusion or target than the log.
func (c *Control) Redefines(state *log.State) bool {
	return c.identity.Definition() != state.Identity.Definition()
}

func (c *Control) isFormer(state *log.State) bool {
	return c.Redefines(state) && slices.Contains(state.Former, c.identity.Definition())
}

// checkDefinition returns an error that names the first setting in which the configuration redefines the migration.
func (c *Control) checkDefinition(state *log.State) error {
	if !c.Redefines(state) {
		return nil
	}
	difference := state.Identity.Agree(state.Identity.With(c.identity.Definition()))
	if c.isFormer(state) {
		return fmt.Errorf("%w: %w; this file is from before an amendment, so use the current one",
			config.ErrInvalid, difference)
	}
	return fmt.Errorf("%w: %w; if the change is meant, run `%s`", config.ErrInvalid, difference, suggest.Init.Line(c.cfg))
}

// admit returns an error unless this process may go by state. It is asked at every read, as a rollout or a guard
// may outlive an amendment.
func (c *Control) admit(state *log.State) error {
	if c.leniency == AnyDefinition || (c.leniency == AlsoFormer && c.isFormer(state)) {
		return nil
	}
	return c.checkDefinition(state)
}

// mayAppend returns an error if e rests on another definition than the log's, or needs a migration that is running.
func (c *Control) mayAppend(after *log.State, e log.Entry) error {
	if after.Forbids(e.Kind) {
		return Stopped(c.cfg, after)
	}
	if after.Seq == 0 || c.leniency == AnyDefinition {
		return nil
	}
	return c.checkDefinition(after)
}

// Stopped says why no tenant can leave pending. The migration must be stopped.
func Stopped(cfg config.Config, state *log.State) *tenants.Refusal {
	if state.Amending {
		return &tenants.Refusal{
			Gate: tenants.GateStopped, Reason: "an amendment has begun and not ended",
			Next: "if init is not running, " + suggest.Init.Line(cfg),
		}
	}
	if state.Leftover != nil || state.Dismantling {
		return &tenants.Refusal{
			Gate: tenants.GateStopped, Reason: "an abort has begun and not ended",
			Next: "if it is not running, " + suggest.Abort.Line(cfg),
		}
	}
	return &tenants.Refusal{
		Gate: tenants.GateStopped, Reason: "the migration was aborted",
		Next: "remove the proxies, then " + suggest.Abort.Line(cfg) + "; or, to begin again, " + suggest.Init.Line(cfg),
	}
}

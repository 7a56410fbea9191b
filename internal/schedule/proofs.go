package schedule

import (
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// LacksBackfill reports whether a tenant needs a backfill on its way up.
func LacksBackfill(s log.Standing) bool { return s.Rung < tenants.RungVerify && !s.Backfilled }

// LacksSweep reports whether a tenant needs a sweep before its next stage.
func LacksSweep(s log.Standing) bool { return !s.Swept }

// LacksFinalSweep reports whether any of names would be refused stop-write at that time for want of a final sweep.
// The next one must then be for all of them, or the proofs of some could expire while the others get theirs.
func LacksFinalSweep(cfg config.Config, state *log.State, names []string, at time.Time) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		s := state.Of(name)
		return s.Rung < tenants.RungHandover && !s.SweptAfterSoak(cfg.Gates.FinalSoak, at)
	})
}

// ProofExpires returns when the first of the tenants' final proofs expires. It is long ago if any has none.
func ProofExpires(state *log.State, names []string) (first time.Time) {
	for i, name := range names {
		if expires := state.Of(name).ProofExpires(); i == 0 || expires.Before(first) {
			first = expires
		}
	}
	return first
}

// SweepTakes returns how long a sweep of names is likely to take, from those that last proved them.
func SweepTakes(cfg config.Config, state *log.State, names []string) (takes time.Duration) {
	sweeps := map[int64]time.Duration{}
	for _, name := range names {
		s := state.Of(name)
		sweeps[s.SweptUnder] = s.SweepTook
	}
	whole := MayScanWholeTable(cfg, names)
	for _, took := range sweeps {
		if whole {
			takes = max(takes, took)
		} else {
			takes += took
		}
	}
	return takes
}

// MayScanWholeTable reports whether a job for names has no ranges of their own to keep to. It may still seek.
func MayScanWholeTable(cfg config.Config, names []string) bool {
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil || slices.Contains(names, tenants.Everyone) {
		return true
	}
	return len(resolver.Mixed()) > 0
}

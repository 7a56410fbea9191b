package verify

import (
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// Audit is the check before a migration is finished. Every tenant must be at stop-write, finished or skipped.
// It clears leftover intents, and lists the source rows that the target does not account for. It
// repairs no difference, and findings are no error: see [AuditResult.Clean].
//
// It covers the whole table, but for the tenants that have finished and so had their own. Of opts it ignores
// Tenants, NoRepair, Keys and Sample.
func Audit(ctx context.Context, cfg config.Config, opts jobs.Options) (AuditResult, error) {
	opts.Tenants = []string{tenants.Everyone}
	return runAudit(ctx, cfg, opts)
}

// AuditTenants is [Audit] for opts.Tenants, which must be at stop-write. Of the keys that fit no tenant it lists
// those that lie among their rows.
func AuditTenants(ctx context.Context, cfg config.Config, opts jobs.Options) (AuditResult, error) {
	if slices.Contains(opts.Tenants, tenants.Everyone) {
		return AuditResult{}, fmt.Errorf("%w: '*' is audited only with the whole table", config.ErrInvalid)
	}
	return runAudit(ctx, cfg, opts)
}

// wholeTable reports whether names are those of an audit of all tenants.
func wholeTable(names []string) bool { return slices.Equal(names, []string{tenants.Everyone}) }

// leftSource returns the tenants whose part of the source an audit of the whole table need not read.
func leftSource(state *log.State, names []string) []string {
	if !wholeTable(names) {
		return nil
	}
	return job.Where(state, state.Named(), log.Standing.LeftSource)
}

func checkStopped(cfg config.Config, state *log.State, names []string) (needed bool, err error) {
	if state.Finished() {
		return checkVerifying(cfg, state, nil)
	}
	short := func(s log.Standing) bool { return s.Rung < tenants.RungStopWrite }
	need := "an audit runs at stop-write"
	if wholeTable(names) {
		names = job.Where(state, append(state.Named(), tenants.Everyone), func(s log.Standing) bool { return !s.Skipped })
		need = "every tenant must be at stop-write or skipped"
	} else if err := refuseClosed(cfg, state, names); err != nil {
		return false, err
	}
	early := job.Where(state, names, short)
	if len(early) == 0 {
		return true, nil
	}
	return false, &tenants.Refusal{
		Gate: tenants.GateStage, Tenants: early,
		Reason: fmt.Sprintf("%s, and it is at %s", need, state.Of(early[0]).Stage()),
		Next:   suggest.Advance.For(cfg, early, "--to", string(tenants.StopWrite)),
	}
}

// gateFinished refuses to compare rows whose source no longer follows the target.
const gateFinished tenants.Gate = "finished"

// refuseClosed refuses those of names that have finished before the others, or are doing so.
func refuseClosed(cfg config.Config, state *log.State, names []string) error {
	if done := job.Where(state, names, func(s log.Standing) bool { return s.Committed }); len(done) > 0 {
		return &tenants.Refusal{
			Gate: gateFinished, Tenants: done, Reason: "it has finished, and the source no longer follows the target",
		}
	}
	if closing := job.Where(state, names, log.Standing.Closing); len(closing) > 0 {
		return &tenants.Refusal{
			Gate: tenants.GateClosed, Tenants: closing, Reason: "it is being finished",
			Next: suggest.Finish.For(cfg, closing),
		}
	}
	return nil
}

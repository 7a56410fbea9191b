package job

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// holds reports whether a tenant has stayed, since entry under, where a job of this kind needs it.
// Once false it stays false, so a job that has dropped some of a tenant's rows never proves it.
func holds(k jobs.Kind, s log.Standing, under int64) bool {
	switch k {
	case jobs.Backfill:
		return s.Rung == tenants.RungReplicate && s.ReplicateSeq <= under
	case jobs.Sweep:
		return s.Rung >= tenants.RungVerify && s.Rung < tenants.RungFinished && s.VerifySeq <= under &&
			!s.Closed && s.CloseSeq <= under
	case jobs.Reset:
		return s.Rung == tenants.RungPending && s.MoveSeq <= under
	default:
		return s.Rung < tenants.RungFinished
	}
}

// resumable reports whether finishing h would give its command all that a new job would.
func (h head) resumable(state *log.State) bool {
	if h.Kind == jobs.Audit && (state.CloseSeq > h.Under || !state.RowsStandSince(h.Under, h.Tenants...)) {
		return false
	}
	return !slices.ContainsFunc(h.Tenants, func(name string) bool {
		s := state.Of(name)
		return !holds(h.Kind, s, h.Under) || (h.Kind == jobs.Sweep && (s.SwitchSeq > h.Under || s.VoidSeq > h.Under))
	})
}

// void reports whether a job is of no more use to any of its tenants.
func void(k jobs.Kind, names []string, under int64, state *log.State) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return holds(k, state.Of(name), under) })
}

// Covers reports whether a job is for a tenant, whose standing is s. The job has names, which are
// sorted, and began under a log entry. Its "*" stands for those that the log did not name by then.
func Covers(names []string, under int64, tenant string, s log.Standing) bool {
	return contains(names, tenant) || coversByEveryone(names, under, s)
}

func coversByEveryone(names []string, under int64, s log.Standing) bool {
	return (s.NamedSeq == 0 || s.NamedSeq > under) && contains(names, tenants.Everyone)
}

func contains(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// NamesFor returns those of the job's names that stand for a tenant: its own, "*", both or none.
func (j *Job) NamesFor(state *log.State, tenant string) (names []string) {
	if contains(j.Names, tenant) {
		names = append(names, tenant)
	}
	if tenant != tenants.Everyone && coversByEveryone(j.Names, j.Under, state.Of(tenant)) {
		names = append(names, tenants.Everyone)
	}
	return names
}

// Cares reports whether a tenant is one of the job's and has stayed where the job needs it.
func (j *Job) Cares(state *log.State, tenant string) bool {
	s := state.Of(tenant)
	if j.spec.Kind == jobs.Audit {
		return !s.Skipped && !s.Closed && (contains(j.Names, tenants.Everyone) || contains(j.Names, tenant))
	}
	return Covers(j.Names, j.Under, tenant, s) && holds(j.spec.Kind, s, j.Under)
}

// TenantFilter is [Job.Cares] under the member's latest view, made cheap for runs of one tenant's rows.
type TenantFilter struct {
	job    *Job
	state  *log.State
	tenant string
	cares  bool
}

// NewTenantFilter returns a filter for one goroutine.
func (j *Job) NewTenantFilter() *TenantFilter { return &TenantFilter{job: j} }

// Cares reports whether the job deals with a tenant's rows.
func (f *TenantFilter) Cares(tenant string) bool {
	if state := f.job.Member.Lease.View().State; state != f.state || tenant != f.tenant {
		f.state = state
		f.tenant = tenant
		f.cares = f.job.Cares(state, tenant)
	}
	return f.cares
}

// SourceRanges returns the part of the source that holds the rows of the job's tenants.
func (j *Job) SourceRanges() []row.Range {
	return j.Mapper.Tenants.Ranges(j.Names)
}

// TargetRanges returns a part of the target that holds the rows of the job's tenants, and the most
// ordered scans that one source range needs. That is zero if the layout has no source order.
func (j *Job) TargetRanges() (ranges []row.Range, scans int) {
	ranges, scans = j.Mapper.Covers(j.SourceRanges())
	if len(ranges) == 1 && ranges[0] == (row.Range{}) {
		ranges = j.seekers[Target].Bounds()
	}
	return ranges, scans
}

// Without returns the names that are not in drop, which must be sorted.
func Without(names, drop []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return contains(drop, name) })
}

// Where returns the names whose standing passes a test.
func Where(state *log.State, names []string, test func(log.Standing) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !test(state.Of(name)) })
}

// Left is the error for tenants that were moved away from under a job.
func Left(cfg config.Config, kind jobs.Kind, names []string) error {
	return &tenants.Refusal{
		Gate: tenants.GateStage, Tenants: names,
		Reason: "its stage changed while the " + string(kind) + " ran, so that the work does not count",
		Next:   suggest.Status.Line(cfg),
	}
}

// Standings returns the standing of everyone that the job cares for.
func (j *Job) Standings(state *log.State) (all []log.Standing) {
	for name, s := range state.All() {
		if j.Cares(state, name) {
			all = append(all, *s)
		}
	}
	for _, name := range j.Names { // those that the log does not name
		if state.LoggedAs(name) != name && j.Cares(state, name) {
			all = append(all, state.Of(name))
		}
	}
	return all
}

// AwaitMoves returns when the members have acknowledged the latest move of the job's tenants.
func (j *Job) AwaitMoves(ctx context.Context) error {
	var latest log.Standing
	for _, s := range j.Standings(j.Member.Lease.View().State) {
		if s.MoveSeq > latest.MoveSeq {
			latest = s
		}
	}
	return j.Tables.Control.Await(ctx, latest.MoveSeq, latest.MovedAt)
}

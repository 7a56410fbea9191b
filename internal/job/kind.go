package job

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// holds reports whether a tenant has stayed, since entry under, where a job of this kind needs it.
// Once false it stays false, so a job that has dropped some of a tenant's rows never proves it.
func holds(k Kind, s log.Standing, under int64) bool {
	switch k {
	case Backfill:
		return s.Rung == tenants.RungReplicate && s.ReplicateSeq <= under
	case Sweep:
		return s.Rung >= tenants.RungVerify && s.Rung < tenants.RungFinished && s.VerifySeq <= under
	case Clear:
		return s.Rung == tenants.RungPending && s.MoveSeq <= under
	default:
		return s.Rung < tenants.RungFinished
	}
}

// resumable reports whether finishing h would give its command all that a new job would.
func (h head) resumable(state *log.State) bool {
	if h.Kind == Audit && (state.CloseSeq > h.Under || !state.RowsStandSince(h.Under)) {
		return false
	}
	return !slices.ContainsFunc(h.Tenants, func(name string) bool {
		s := state.Of(name)
		return !holds(h.Kind, s, h.Under) || (h.Kind == Sweep && (s.SwitchSeq > h.Under || s.VoidSeq > h.Under))
	})
}

// void reports whether a job is of no more use to any of its tenants.
func void(k Kind, names []string, under int64, state *log.State) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return holds(k, state.Of(name), under) })
}

// Subjects returns those of the job's names that stand for a tenant: its own, "*", both or none.
func (j *Job) Subjects(state *log.State, tenant string) (names []string) {
	if j.names(tenant) {
		names = append(names, tenant)
	}
	if tenant != tenants.Everyone && j.inherits(state, tenant) {
		names = append(names, tenants.Everyone)
	}
	return names
}

func (j *Job) names(tenant string) bool {
	_, found := slices.BinarySearch(j.Names, tenant)
	return found
}

func (j *Job) inherits(state *log.State, tenant string) bool {
	named := state.Of(tenant).NamedSeq
	return (named == 0 || named > j.Under) && j.names(tenants.Everyone)
}

// Cares reports whether a tenant is one of the job's and has stayed where the job needs it.
func (j *Job) Cares(state *log.State, tenant string) bool {
	if j.spec.Kind == Audit {
		return !state.Of(tenant).Skipped
	}
	return (j.names(tenant) || j.inherits(state, tenant)) && holds(j.spec.Kind, state.Of(tenant), j.Under)
}

// Sieve is [Job.Cares] under the member's latest view, made cheap for runs of one tenant's rows.
type Sieve struct {
	job    *Job
	state  *log.State
	tenant string
	cares  bool
}

// NewSieve returns a sieve for one goroutine.
func (j *Job) NewSieve() *Sieve { return &Sieve{job: j} }

// Cares reports whether the job deals with a tenant's rows.
func (s *Sieve) Cares(tenant string) bool {
	if state := s.job.Member.Lease.View().State; state != s.state || tenant != s.tenant {
		s.state = state
		s.tenant = tenant
		s.cares = s.job.Cares(state, tenant)
	}
	return s.cares
}

// SourceRanges returns the part of the source that holds the rows of the job's tenants.
func (j *Job) SourceRanges() []row.Range {
	return j.Mapper.Tenants.Ranges(j.Names)
}

// TargetRanges returns a part of the target that holds the rows of the job's tenants, and the most
// ordered scans that one source range needs. That is zero if the layout has no source order.
func (j *Job) TargetRanges() (ranges []row.Range, lanes int) {
	return j.Mapper.Covers(j.SourceRanges())
}

// Without returns the names that are not in drop, which must be sorted.
func Without(names, drop []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(drop, name)
		return found
	})
}

// Where returns the names whose standing passes a test.
func Where(state *log.State, names []string, test func(log.Standing) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !test(state.Of(name)) })
}

// Left is the error for tenants that were moved away from under a job.
func Left(kind Kind, names []string) error {
	return &tenants.Refusal{
		Gate: "stage", Tenants: names,
		Reason: "its stage changed while the " + string(kind) + " ran, so that the work does not count",
		Next:   "migratectl status",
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
		if state.Subject(name) != name && j.Cares(state, name) {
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

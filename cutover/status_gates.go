package cutover

import (
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/tenants"
)

// appraisal puts many tenants before the gates that Advance would put them before.
type appraisal struct {
	*facts
	status *Status
	// gates lists the gates out of each rung.
	gates [tenants.RungFinished + 1][]gate
	// proving lists the live jobs that can open a gate.
	proving []*JobStatus
}

func newAppraisal(f *facts, s *Status) *appraisal {
	a := &appraisal{facts: f, status: s}
	for from := range tenants.RungStopWrite {
		for _, g := range gatesInto[from+1] {
			switch g.name {
			case membersGate.name, proxyGate.name, servicesGate.name, evidenceGate.name:
				g = remembered(g)
			case journalGate.name:
				g = unlessCounted(g, s.Journal)
			}
			a.gates[from] = append(a.gates[from], g)
		}
	}
	for i := range s.Jobs {
		if j := &s.Jobs[i]; j.Live() && j.Mode == "" {
			a.proving = append(a.proving, j)
		}
	}
	return a
}

// remembered spares a gate that looks at every member from doing so again for every tenant. All that
// such a gate asks of a tenant is when it began to replicate.
func remembered(g gate) gate {
	open, answers := g.open, map[int64]bool{}
	g.open = func(f *facts, s *subject) bool {
		answer, known := answers[s.ReplicateSeq]
		if !known {
			answer = open(f, s)
			answers[s.ReplicateSeq] = answer
		}
		return answer
	}
	return g
}

// unlessCounted shuts the journal's gate if the count is incomplete: no figure is not a zero.
func unlessCounted(g gate, j JournalStatus) gate {
	if j.Error == "" && !j.Capped {
		return g
	}
	return gate{
		name: g.name,
		open: func(*facts, *subject) bool { return false },
		words: func(f *facts, s *subject) (string, string, string) {
			_, threshold, next := g.words(f, s)
			if j.Capped {
				return fmt.Sprintf("%d or more rows of all tenants await repair", j.Rows), threshold, next
			}
			return "unknown, as the journal cannot be read", threshold, "migratectl doctor"
		},
	}
}

func (a *appraisal) before(s *subject) []gate {
	if s.Skipped {
		return nil
	}
	return a.gates[s.Rung]
}

// blocker returns the gate to see to, or nil. The soak comes last, as waiting opens nothing else.
func (a *appraisal) blocker(s *subject) (soak *gate) {
	gates := a.before(s)
	for i := range gates {
		switch g := &gates[i]; {
		case g.open(a.facts, s):
		case g.name == GateSoak:
			soak = g
		case soak != nil && g.name == finalSweepGate.name && s.Swept: // it must follow the soak
		default:
			return g
		}
	}
	return soak
}

// tenant describes one tenant, with or without its gates.
func (a *appraisal) tenant(name string, detail bool) TenantStatus {
	s := a.subject(name)
	t, blocker := tenantStatus(name, &s), a.blocker(&s)
	if blocker != nil {
		t.BlockedBy = blocker.name
	}
	if detail {
		t.NextStage = nextStage(s.Standing)
		t.Next = a.next(name, &s, blocker)
		for _, g := range a.before(&s) {
			t.Gates = append(t.Gates, g.describe(a.facts, &s))
		}
	}
	return t
}

// next returns what to do about s, which stands for tenant and perhaps others like it.
func (a *appraisal) next(tenant string, s *subject, blocker *gate) string {
	switch to := nextStage(s.Standing); {
	case movingTo(s.Standing) == s.Stage():
		return text.Command("rollback", s.names, "--to "+string(s.Stage()))
	case to == "":
		return ""
	case blocker == nil:
		return text.Command("advance", s.names, "--to "+string(to))
	}
	if j := a.jobFor(tenant, blocker.name); j != nil {
		return j.advice()
	}
	return blocker.describe(a.facts, s).Next
}

// jobFor returns the live job that is on its way to opening a gate, or nil. Jobs and their gates
// share their names.
func (a *appraisal) jobFor(tenant, gate string) *JobStatus {
	for _, j := range a.proving {
		s := a.state.Of(tenant)
		if j.Kind != gate || (j.Kind == string(job.Sweep) && j.Under < max(s.SwitchSeq, s.VoidSeq)) {
			continue
		}
		_, named := slices.BinarySearch(j.Tenants, tenant)
		_, everyone := slices.BinarySearch(j.Tenants, tenants.Everyone)
		if named || (everyone && (s.NamedSeq == 0 || s.NamedSeq > j.Under)) {
			return j
		}
	}
	return nil
}

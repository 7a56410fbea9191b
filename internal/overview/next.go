package overview

import (
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// Gates puts a tenant before the gates out of its rung.
type Gates interface {
	// Blocker names the gate to see to. It is empty if all are open.
	Blocker(*Tenant) tenants.Gate
	// Describe returns how each of the gates stands.
	Describe(*Tenant) []status.Gate
}

// describer says of each tenant what blocks it, and what to do next.
type describer struct {
	readings *Readings
	gates    Gates
	// proving lists the live jobs that can open a gate.
	proving []*status.Job
}

func newDescriber(r *Readings, gates Gates, all []status.Job) *describer {
	d := &describer{readings: r, gates: gates}
	for i := range all {
		if j := &all[i]; j.Live() && j.Mode == "" {
			d.proving = append(d.proving, j)
		}
	}
	return d
}

// tenant describes one tenant, with or without its gates.
func (d *describer) tenant(name string, detail bool) status.Tenant {
	s := d.readings.Tenant(name)
	t := tenantStatus(name, &s)
	t.BlockedBy = d.gates.Blocker(&s)
	if detail {
		t.NextStage = nextStage(s.Standing)
		t.Gates = d.gates.Describe(&s)
		t.Next = d.next(&s, findGate(t.Gates, t.BlockedBy))
	}
	return t
}

// findGate returns nil if no gate has that name.
func findGate(gates []status.Gate, name tenants.Gate) *status.Gate {
	if i := slices.IndexFunc(gates, func(g status.Gate) bool { return g.Name == name }); i >= 0 {
		return &gates[i]
	}
	return nil
}

// next returns what to do about s, and about any others like it that s names.
func (d *describer) next(s *Tenant, blocker *status.Gate) string {
	cfg := d.readings.Config
	switch to := nextStage(s.Standing); {
	case movingTo(s.Standing) == s.Stage():
		return suggest.Rollback.For(cfg, s.Names, "--to "+string(s.Stage()))
	case to == "":
		return ""
	case blocker == nil && s.NamedSeq == 0 && len(s.Names) > 1 && len(cfg.Rollout.Waves) > 0:
		return suggest.Rollout.Line(cfg) // nobody has touched them, and the waves say in which order to
	case blocker == nil:
		return suggest.Advance.For(cfg, s.Names, "--to "+string(to))
	}
	switch j := d.jobFor(s.Names[0], blocker.Name); {
	case j == nil:
		return blocker.Next
	case j.Brakes.Paused:
		return fmt.Sprintf("the %s is paused at %d%%: %s", j.Kind, int(100*j.Fraction), suggest.Resume.Line(cfg))
	default:
		return fmt.Sprintf("wait for the %s, which is at %d%%", j.Kind, int(100*j.Fraction))
	}
}

// jobFor returns the live job that is on its way to opening a gate, or nil. Jobs and their gates
// share their names.
func (d *describer) jobFor(tenant string, gate tenants.Gate) *status.Job {
	for _, j := range d.proving {
		s := d.readings.State.Of(tenant)
		if string(j.Kind) != string(gate) || (j.Kind == jobs.Sweep && j.Under < max(s.SwitchSeq, s.VoidSeq)) {
			continue
		}
		if job.Covers(j.Tenants, j.Under, tenant, s) {
			return j
		}
	}
	return nil
}

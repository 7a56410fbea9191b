package cutover

import (
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// statusGates puts the tenants of a status before the gates that Advance would put them before.
type statusGates struct {
	inputs *gateInputs
	// outOf lists the gates out of each rung.
	outOf [tenants.RungFinished + 1][]gate
}

func newStatusGates(readings overview.Readings, journal status.Journal) overview.Gates {
	sg := &statusGates{inputs: &gateInputs{Readings: readings}}
	if readings.State.Stopped() {
		sg.outOf[tenants.RungPending] = []gate{shutBy(control.Stopped(readings.Config, readings.State))}
	}
	for from := range tenants.RungStopWrite {
		for _, g := range gatesInto[from+1] {
			switch g.name {
			case tenants.GateMembers, tenants.GateProxy, tenants.GateServices, tenants.GateEvidence:
				g = remembered(g)
			case tenants.GateJournal:
				g = unlessCounted(g, journal)
			}
			sg.outOf[from] = append(sg.outOf[from], g)
		}
	}
	return sg
}

// shutBy shows a refusal of the whole migration as a gate before each tenant.
func shutBy(refusal *tenants.Refusal) gate {
	return gate{
		name: refusal.Gate,
		open: func(*gateInputs, *overview.Tenant) bool { return false },
		words: func(*gateInputs, *overview.Tenant) (string, string, string) {
			return refusal.Reason, "a migration that is under way", refusal.Next
		},
	}
}

// remembered spares a gate that looks at every member from doing so again for every tenant. All that
// such a gate asks of a tenant is when it began to replicate.
func remembered(g gate) gate {
	open, answers := g.open, map[int64]bool{}
	g.open = func(in *gateInputs, t *overview.Tenant) bool {
		answer, known := answers[t.ReplicateSeq]
		if !known {
			answer = open(in, t)
			answers[t.ReplicateSeq] = answer
		}
		return answer
	}
	return g
}

// unlessCounted shuts the journal's gate if the count is incomplete: no figure is not a zero.
func unlessCounted(g gate, j status.Journal) gate {
	if j.Error == "" && !j.Capped {
		return g
	}
	return gate{
		name: g.name,
		open: func(*gateInputs, *overview.Tenant) bool { return false },
		words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
			_, threshold, next := g.words(in, t)
			if j.Capped {
				return fmt.Sprintf("%d or more rows of all tenants await repair", j.Rows), threshold, next
			}
			return "unknown, as the journal cannot be read", threshold, suggest.Doctor.Line(in.Config)
		},
	}
}

func (sg *statusGates) before(t *overview.Tenant) []gate {
	if t.Skipped {
		return nil
	}
	return sg.outOf[t.Rung]
}

// Blocker names the soak last, as waiting opens nothing else.
func (sg *statusGates) Blocker(t *overview.Tenant) (soak tenants.Gate) {
	for _, g := range sg.before(t) {
		switch {
		case g.open(sg.inputs, t):
		case g.name == tenants.GateSoak:
			soak = g.name
		case soak != "" && g.name == tenants.GateSweep && t.Swept: // the final sweep must follow the soak
		default:
			return g.name
		}
	}
	return soak
}

func (sg *statusGates) Describe(t *overview.Tenant) (described []status.Gate) {
	for _, g := range sg.before(t) {
		described = append(described, g.describe(sg.inputs, t))
	}
	return described
}

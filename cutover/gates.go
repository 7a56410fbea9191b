package cutover

import (
	"slices"

	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// The gates that [Move.Overrides] can pass. Nothing overrides the others.
const (
	GateSoak      = tenants.GateSoak
	GateMatchRate = tenants.GateMatchRate
	GateLatency   = tenants.GateLatency
)

var overridable = []string{GateSoak, GateMatchRate, GateLatency}

// gateInputs is everything that gates decide by.
type gateInputs struct {
	overview.Readings
	// doctor holds the checks that failed, if checked is set.
	doctor  []status.Check
	checked bool
	// sampled is a row that the sample found to differ. It is nil if there is none, or if nobody has looked.
	sampled *difference
	// overrides are those that the move asks for.
	overrides []string
}

// gate is one condition for a step up. Its words say how it stands for a tenant, whether it is open or shut.
type gate struct {
	name  tenants.Gate
	open  func(*gateInputs, *overview.Tenant) bool
	words func(*gateInputs, *overview.Tenant) (figure, threshold, next string)
}

func (g gate) describe(in *gateInputs, s *overview.Tenant) status.Gate {
	out := status.Gate{Name: g.name, Passed: g.open(in, s)}
	out.Figure, out.Threshold, out.Next = g.words(in, s)
	if out.Passed {
		out.Next = ""
	} else {
		out.MayOpen = g.mayOpen(in)
	}
	return out
}

// mayOpen reports whether the gate, once shut, may open without anybody's help.
func (g gate) mayOpen(in *gateInputs) bool {
	switch g.name {
	case tenants.GateSoak, tenants.GateLatency, tenants.GateJournal,
		tenants.GateMembers, tenants.GateEvidence, tenants.GateProxy, tenants.GateServices:
		return true
	case tenants.GateMatchRate: // no number of matches makes up a perfect rate
		return in.Config.Gates.MinMatchRate < 1
	}
	return false
}

var intoSwitchRead = []gate{
	holdGate, tablesGate, proxyGate, sweepGate, evidenceGate, servableGate, stuckGate,
	soakGate, matchRateGate, latencyGate, journalGate, sampleGate,
}

var intoStopWrite = []gate{
	holdGate, tablesGate, servicesGate, evidenceGate, servableGate, stuckGate,
	finalSoakGate, finalSweepGate, mismatchGate, journalGate, sampleGate,
}

// gatesInto lists the gates before each rung, in the order in which they are checked. Switch-read's
// are checked twice: the journal counts as empty only once nobody can write to it any more. Stop-write's
// last rung may be taken long after the point of no return, and until then the source is still whole.
var gatesInto = [...][]gate{
	tenants.RungReplicate:  {holdGate, doctorGate},
	tenants.RungVerify:     {holdGate, tablesGate, backfillGate, membersGate},
	tenants.RungStrict:     intoSwitchRead,
	tenants.RungSwitchRead: intoSwitchRead,
	tenants.RungHandover:   intoStopWrite,
	tenants.RungStopWrite:  {tablesGate, sweepGate, sampleGate},
	tenants.RungFinished:   nil,
}

// judge returns the refusal of the first gate that is shut for any of s's tenants, and the overrides
// that were needed to get that far.
func judge(in *gateInputs, s step) (used []string, refusal *tenants.Refusal) {
	moving := make([]overview.Tenant, len(s.tenants))
	for i, tenant := range s.tenants {
		moving[i] = in.Tenant(tenant)
	}
	for _, g := range gatesInto[s.to] {
		var shut []string
		var first *overview.Tenant
		for i := range moving {
			if !g.open(in, &moving[i]) {
				shut = append(shut, s.tenants[i])
				if first == nil {
					first = &moving[i]
				}
			}
		}
		switch {
		case first == nil:
		case slices.Contains(in.overrides, string(g.name)):
			used = append(used, string(g.name))
		default:
			first.Names = shut
			found := g.describe(in, first)
			return used, &tenants.Refusal{
				Gate: g.name, Tenants: shut, Reason: found.Figure + ", needs " + found.Threshold, Next: found.Next,
				MayOpen: found.MayOpen,
			}
		}
	}
	// Overriding the soak also admits a final sweep that began during it.
	early := func(s overview.Tenant) bool { return !s.SweptAfterSoak(in.Config.Gates.FinalSoak, in.Now) }
	if s.to == tenants.RungHandover && !slices.Contains(used, GateSoak) && slices.ContainsFunc(moving, early) {
		used = append(used, GateSoak)
	}
	return used, nil
}

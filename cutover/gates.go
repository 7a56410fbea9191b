package cutover

import (
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Gate is one condition for a move, as it stands for one tenant.
type Gate struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	// Figure is what was found, and Threshold what is needed.
	Figure    string `json:"figure"`
	Threshold string `json:"threshold"`
	// Next says how to open a gate that is shut.
	Next string `json:"next,omitempty"`
}

// The gates that [Move.Overrides] can pass. Nothing overrides the others.
const (
	GateSoak      = "soak"
	GateMatchRate = "match-rate"
	GateLatency   = "latency"
)

var overridable = []string{GateSoak, GateMatchRate, GateLatency}

// facts is everything that gates decide by.
type facts struct {
	cfg      config.Config
	now      time.Time
	state    *log.State
	members  []tenants.Member
	evidence *evidence.Book
	// journal counts the journal's rows by the name under which the log knows their tenant.
	journal map[string]int
	// doctor holds the checks that failed, if checked is set.
	doctor  []Check
	checked bool
	// drift is how the live tables differ from what the log takes them to be, and sampled is a row that
	// the sample found to differ. Each is nil if there is none, or if nobody has looked.
	drift   *tenants.Refusal
	sampled *difference
	// overrides are those that the move asks for.
	overrides []string
}

// subject is a tenant before a gate.
type subject struct {
	log.Standing
	// names is what a suggested command should name: the tenant, or all that are moving with it.
	names    []string
	journal  int
	evidence evidence.Tally
}

func (f *facts) subject(tenant string) subject {
	s := subject{Standing: f.state.Of(tenant), names: []string{tenant}, journal: f.journal[f.state.Subject(tenant)]}
	if f.evidence != nil {
		s.evidence = f.evidence.Of(tenant)
	}
	return s
}

type gate struct {
	name  string
	open  func(*facts, *subject) bool
	words func(*facts, *subject) (figure, threshold, next string)
}

func (g gate) describe(f *facts, s *subject) Gate {
	out := Gate{Name: g.name, Passed: g.open(f, s)}
	out.Figure, out.Threshold, out.Next = g.words(f, s)
	if out.Passed {
		out.Next = ""
	}
	return out
}

var intoSwitchRead = []gate{
	holdGate, tablesGate, proxyGate, sweepGate, evidenceGate, servableGate, stuckGate,
	soakGate, matchRateGate, latencyGate, journalGate, sampleGate,
}

var intoStopWrite = []gate{
	holdGate, tablesGate, servicesGate, evidenceGate, servableGate, stuckGate,
	finalSoakGate, finalSweepGate, mismatchGate, sampleGate,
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
func judge(f *facts, s step) (used []string, refusal *tenants.Refusal) {
	subjects := make([]subject, len(s.tenants))
	for i, tenant := range s.tenants {
		subjects[i] = f.subject(tenant)
	}
	for _, g := range gatesInto[s.to] {
		var shut []string
		var first *subject
		for i := range subjects {
			if !g.open(f, &subjects[i]) {
				shut = append(shut, s.tenants[i])
				if first == nil {
					first = &subjects[i]
				}
			}
		}
		switch {
		case first == nil:
		case slices.Contains(f.overrides, g.name):
			used = append(used, g.name)
		default:
			first.names = shut
			found := g.describe(f, first)
			return used, &tenants.Refusal{Gate: g.name, Tenants: shut, Reason: found.Figure + ", needs " + found.Threshold, Next: found.Next}
		}
	}
	// Overriding the soak also admits a final sweep that began during it.
	early := func(s subject) bool { return !s.SweptAfterSoak(f.cfg.Gates.FinalSoak, f.now) }
	if s.to == tenants.RungHandover && !slices.Contains(used, GateSoak) && slices.ContainsFunc(subjects, early) {
		used = append(used, GateSoak)
	}
	return used, nil
}

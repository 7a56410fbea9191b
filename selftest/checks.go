package selftest

import (
	"slices"

	"github.com/btmigrate/btmigrate/selftest/internal/probe"
)

// Kind is a group of checks.
type Kind string

// The kinds, in the order of their results.
const (
	// Assumption is something that the code takes to be true of the service.
	Assumption Kind = "assumption"
	// Migration is a whole migration in one layout, under traffic that is checked for linearizability.
	Migration Kind = "migration"
	// Conformance is the random requests that are sent during a migration, and to a plain table too.
	// The two checks of a layout run together, whichever is asked for.
	Conformance Kind = "conformance"
	// Measurement times requests. It fails only if a request does.
	Measurement Kind = "measurement"
)

// Check is one thing that a test tries.
type Check struct {
	Kind Kind
	Name string
	// About says what must hold, or what is measured.
	About string
}

// Checks returns every check, in the order of their results.
func Checks() (checks []Check) {
	for _, p := range probe.Assumptions() {
		checks = append(checks, probeCheck(Assumption, p))
	}
	for _, l := range layouts {
		checks = append(checks, l.migrationCheck(), l.conformanceCheck())
	}
	for _, p := range probe.Measurements() {
		checks = append(checks, probeCheck(Measurement, p))
	}
	return checks
}

func probeCheck(kind Kind, p probe.Probe) Check {
	return Check{Kind: kind, Name: p.Name, About: p.About}
}

func (c Check) goesBy(name string) bool { return name == c.Name || name == string(c.Kind) }

func (t *Test) wants(c Check) bool {
	return len(t.opts.Only) == 0 || slices.ContainsFunc(t.opts.Only, c.goesBy)
}

// probes returns the assumptions or the measurements that are to run.
func (t *Test) probes(kind Kind) []probe.Probe {
	all := probe.Assumptions()
	if kind == Measurement {
		all = probe.Measurements()
	}
	return slices.DeleteFunc(all, func(p probe.Probe) bool { return !t.wants(probeCheck(kind, p)) })
}

// layouts returns the layouts that are to be migrated to.
func (t *Test) layouts() []layout {
	return slices.DeleteFunc(slices.Clone(layouts), func(l layout) bool {
		return !t.wants(l.migrationCheck()) && !t.wants(l.conformanceCheck())
	})
}

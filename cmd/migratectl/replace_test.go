//go:build linux

package main

import (
	"strings"
	"syscall"
	"testing"
)

// switched returns a migration whose tenant acme is at switch-read, where a write has the most steps to lose.
func switched(t *testing.T) *fixture {
	s := newFixture(t, copyLayout, "acme")
	s.run(0, "init")
	first, _ := s.sidecar()
	for _, line := range []string{
		"advance acme --to replicate", "backfill acme", "advance acme --to verify", "verify acme",
		"advance acme --to switch-read",
	} {
		s.run(0, strings.Fields(line)...)
	}
	first.signal(syscall.SIGTERM).exits(0)
	return s
}

// The workload has increments and conditional writes, which no client retries.
func TestReplacingASidecarFailsNoRequest(t *testing.T) {
	t.Parallel()
	s := switched(t)

	// In place: the application stays, and so does the address.
	old, addr := s.serve("proxy", "--share-port")
	s.run(1, "proxy", "--listen", addr).says("in use")
	table := s.table(addr)
	w := s.load(busyKeys("acme"), table, table)
	for range 3 {
		s.dwell(w)
		next, _ := s.serve("proxy", "--share-port", "--listen", addr)
		old.signal(syscall.SIGTERM).exits(0)
		old = next
	}
	s.dwell(w)
	if failures := w.Stop(); len(failures) > 0 {
		t.Errorf("%d of %d requests failed: %v", len(failures), w.Requests(), failures[0])
	}
	s.must(w.Check(table))

	// With its pod: the application gets the signal at the same moment, and serves on for a while.
	leaving, leavingTable := s.sidecar("--shutdown-delay", "1h")
	w = s.load([]string{"acme#pod#1", "acme#pod#2"}, leavingTable, table)
	s.dwell(w)
	leaving.signal(syscall.SIGTERM)
	s.dwell(w)
	s.dwell(w)
	if failures := w.Stop(); len(failures) > 0 || leaving.ended() {
		t.Errorf("during the delay, these requests failed: %v", failures)
	}
	s.must(w.Check(table))

	brief, _ := s.sidecar("--shutdown-delay", "100ms")
	brief.signal(syscall.SIGTERM).exits(0).says("deregistered")
}

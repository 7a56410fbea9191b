//go:build unix

package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// pod is an application's view of a sidecar that is restarted when it dies.
type pod struct {
	testbed.Table
	fixture *fixture
	process *process
	current atomic.Pointer[connection]
}

type connection struct {
	*bigtable.Table
	gone   context.Context // ends with the sidecar, so that the client stops retrying against it
	hangUp context.CancelFunc
}

func (s *fixture) newPod() *pod {
	p := &pod{fixture: s}
	p.restart()
	return p
}

// restart starts a sidecar, and kills the one before it in the middle of its traffic.
func (p *pod) restart() {
	p.fixture.t.Helper()
	process, table := p.fixture.sidecar()
	next := &connection{Table: table}
	next.gone, next.hangUp = context.WithCancel(p.fixture.t.Context())
	if p.process != nil {
		p.process.kill()
	}
	if old := p.current.Swap(next); old != nil {
		old.hangUp()
	}
	p.process = process
}

func (p *pod) connect(ctx context.Context) (_ context.Context, _ *bigtable.Table, done func()) {
	c := p.current.Load()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.gone, cancel)
	return ctx, c.Table, func() { stop(); cancel() }
}

func (p *pod) ReadRow(ctx context.Context, key string, opts ...bigtable.ReadOption) (bigtable.Row, error) {
	ctx, table, done := p.connect(ctx)
	defer done()
	return table.ReadRow(ctx, key, opts...)
}

func (p *pod) Apply(ctx context.Context, key string, m *bigtable.Mutation, opts ...bigtable.ApplyOption) error {
	ctx, table, done := p.connect(ctx)
	defer done()
	return table.Apply(ctx, key, m, opts...)
}

func (p *pod) ApplyReadModifyWrite(ctx context.Context, key string, m *bigtable.ReadModifyWrite) (bigtable.Row, error) {
	ctx, table, done := p.connect(ctx)
	defer done()
	return table.ApplyReadModifyWrite(ctx, key, m)
}

// upToVerify starts a migration of acme under load through two pods, and proves it.
func upToVerify(t *testing.T, layout string) (s *fixture, steady, victim *pod, w *testbed.Workload) {
	s = newFixture(t, layout, "acme")
	s.run(0, "init")
	steady, victim = s.newPod(), s.newPod()
	w = s.load(busyKeys("acme"), steady, victim)
	lines := []string{"advance acme --to replicate", "backfill acme", "advance acme --to verify", "verify acme"}
	for _, line := range lines {
		s.run(0, strings.Fields(line)...)
	}
	return s, steady, victim, w
}

// A signal can fail the shadow read that it interrupts, and such errors count against the match rate.
// Mismatches are checked apart.
var (
	toSwitchRead = []string{"advance", "acme", "--to", "switch-read", "--override", "match-rate", "--reason", "signals"}
	toStopWrite  = []string{"advance", "acme", "--to", "stop-write", "--confirm", "users"}
)

// checkOutcome stops the load, and fails if anything acknowledged was lost or misread.
func (s *fixture) checkOutcome(w *testbed.Workload, via *pod) (failures []error) {
	s.t.Helper()
	s.dwell(w)
	failures = w.Stop()
	s.t.Logf("%d of %d requests failed", len(failures), w.Requests())
	s.checkStatus(map[string]string{"acme": "stop-write"})
	s.must(w.Check(via))
	s.checkFilled(via.current.Load().Table)
	return failures
}

func TestSidecarKilled(t *testing.T) {
	t.Parallel()
	s, steady, victim, w := upToVerify(t, packLayout)
	victim.restart()
	s.run(0, toSwitchRead...)
	s.dwell(w)
	s.run(0, "verify", "acme")
	victim.restart()
	s.run(0, toStopWrite...)
	s.dwell(w)
	victim.restart()
	s.checkOutcome(w, steady)
}

// TestSidecarFrozen wakes a sidecar up after its tenant has moved on without it, twice.
func TestSidecarFrozen(t *testing.T) {
	t.Parallel()
	s, steady, victim, w := upToVerify(t, copyLayout)
	for _, move := range [][]string{toSwitchRead, toStopWrite} {
		victim.process.signal(syscall.SIGSTOP)
		s.run(0, move...).says("waiting for members")
		s.dwell(w)
		victim.process.signal(syscall.SIGCONT)
		s.dwell(w)
		if move[3] == "switch-read" {
			s.run(0, "verify", "acme")
		}
	}
	s.checkOutcome(w, steady)
	s.checkFilled(victim.current.Load().Table)
}

// TestDriverKilledAndFrozen stops migratectl between the two rungs of a move. Another finishes it.
func TestDriverKilledAndFrozen(t *testing.T) {
	t.Parallel()
	s, steady, _, w := upToVerify(t, packLayout)
	// halfway returns a driver that has taken the first rung, and is stopped. It cannot have taken
	// the second, as an idle sidecar is kept from acknowledging the first until then.
	idle, _ := s.sidecar()
	halfway := func(args []string) *process {
		idle.signal(syscall.SIGSTOP)
		defer idle.signal(syscall.SIGCONT)
		driver := s.start(args...)
		driver.await("the wait for members", func() bool {
			return strings.Contains(driver.stderr.String(), "waiting for members")
		})
		return driver.signal(syscall.SIGSTOP)
	}
	halfway(toSwitchRead).kill()
	s.dwell(w)
	s.run(0, toSwitchRead...)
	s.run(0, "verify", "acme")

	frozen := halfway(toStopWrite)
	s.dwell(w)
	s.run(0, toStopWrite...)
	frozen.signal(syscall.SIGCONT).exits(0)
	if failures := s.checkOutcome(w, steady); len(failures) > 0 {
		t.Errorf("a driver's fate reached the application: %v", failures[0])
	}

	var log struct{ Entries []struct{ Rung *int } }
	s.run(0, "history", "--json").decode(&log)
	var rungs []int
	for _, e := range log.Entries {
		if e.Rung != nil {
			rungs = append(rungs, *e.Rung)
		}
	}
	if fmt.Sprint(rungs) != "[1 2 3 4 5 6]" {
		t.Errorf("the tenant took the rungs %v, want each once", rungs)
	}
}

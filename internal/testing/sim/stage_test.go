package sim

import (
	"context"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// key is the row that every forced ordering is about. It starts with the value "first".
const key = "acme#u1#p1"

// stage is a migration at rest with two proxies: things go wrong for the unlucky one.
type stage struct {
	*testbed.Bed
	t              *testing.T
	unlucky, other *testbed.App
}

// play runs test under copy and both versions of pack, with everyone taken to a stage and as far proven as it allows.
func play(t *testing.T, at tenants.Stage, test func(*stage)) {
	for _, layout := range []string{"copy", "pack", "pack-v1"} {
		playUnder(t, layout, at, test)
	}
}

func playUnder(t *testing.T, layout string, at tenants.Stage, test func(*stage)) {
	opts := testbed.Options{Layout: testbed.Ordered[layout]}
	if layout == "pack-v1" {
		opts.Layout = testbed.PackV1
	}
	t.Run(layout, func(t *testing.T) {
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			s := &stage{Bed: b, t: t, unlucky: b.App("unlucky"), other: b.App("other")}
			s.Set(s.other, key, "first")
			if at != tenants.Pending {
				s.Migrate(at, tenants.Everyone)
			}
			if at.Rung() >= tenants.RungVerify {
				s.Sweep(tenants.Everyone)
			}
			test(s)
		})
	})
}

// calls matches the unlucky proxy's.
func calls(table, method string) emulator.Match {
	return emulator.Match{Caller: "unlucky", Table: table, Method: method}
}

// deny makes calls fail with an error that leaves no doubt, so that no acknowledgement waits.
func (s *stage) deny(m emulator.Match) (remove func()) {
	return s.Server.Inject(emulator.Fault{Match: m, Err: errDenied})
}

// meanwhile runs do in the background. The test waits for it at the latest when it ends.
func (s *stage) meanwhile(do func()) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		do()
	}()
	wait = func() { <-done }
	s.t.Cleanup(wait)
	return wait
}

func (s *stage) check(err error) {
	if err != nil {
		s.t.Helper()
		s.t.Error(err)
	}
}

// beginAdvance starts a move, and returns once every member that can has seen how far it gets.
func (s *stage) beginAdvance(to tenants.Stage) {
	s.Driver()
	s.meanwhile(func() { s.check(s.TryAdvance(to, tenants.Everyone)) })
	time.Sleep(10 * s.Config.Timing.Poll)
}

func (s *stage) finish() {
	_, err := s.Driver().Finish(s.Ctx, cutover.FinishOptions{})
	s.check(err)
}

// worker joins under the unlucky proxy's name, and returns a function that syncs the row.
func (s *stage) worker() (sync func()) {
	m, err := protocol.Open(s.Ctx, s.As("unlucky"), tables.Batch)
	s.Must(err)
	member, err := m.Join(s.Ctx, control.NewMemberID(), tenants.Worker, control.Hooks{})
	s.Must(err)
	s.t.Cleanup(func() { s.check(m.Close(context.Background())) })
	return func() { member.Syncer.Sync(s.Ctx, []rowsync.Change{{Key: key}}) }
}

// hold starts do, and parks the first call that m matches.
func (s *stage) hold(m emulator.Match, do func()) (release func()) {
	h := s.Server.Hold(m)
	wait := s.meanwhile(do)
	s.t.Cleanup(h.Release)
	<-h.Arrived()
	return func() {
		h.Release()
		<-h.Done()
		wait()
	}
}

// grow appends to the row's value, so that a write which was lost or misplaced shows.
func (s *stage) grow(app *testbed.App, suffix string) {
	s.t.Helper()
	rule := bigtable.NewReadModifyWrite()
	rule.AppendValue("d", "c", []byte(suffix))
	_, err := app.ApplyReadModifyWrite(s.Ctx, key, rule)
	s.Must(err)
}

func (s *stage) expect(app *testbed.App, want string) {
	s.t.Helper()
	if got := s.Get(app, key); got != want {
		s.t.Errorf("the row reads %q, want %q", got, want)
	}
}

// pause lets background syncs end.
func (s *stage) pause() { time.Sleep(s.Config.Timing.Poll) }

// nearlyTooLate is how long a request may take to land, less a margin for the test's own steps.
func (s *stage) nearlyTooLate() time.Duration { return s.Config.Timing.Settle() - 5*time.Second }

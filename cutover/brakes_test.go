package cutover_test

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// openLogged opens a driver, and returns what it logs.
func openLogged(b *testbed.Bed, cfg config.Config) (*cutover.Driver, *bytes.Buffer) {
	logs := &bytes.Buffer{}
	cfg.Logger = slog.New(slog.NewTextHandler(logs, nil))
	d, err := cutover.Open(b.Ctx, cfg)
	b.Must(err)
	b.T.Cleanup(func() { _ = d.Close() })
	return d, logs
}

func wantUnknown(t *testing.T, err error, want ...tenants.UnknownTenant) {
	t.Helper()
	problem, ok := errors.AsType[*tenants.UnknownError](err)
	if !ok || !slices.Equal(problem.Unknown, want) || !errors.Is(err, config.ErrInvalid) {
		t.Fatalf("got %v, want the unknown names %v", err, want)
	}
}

func isRefusalBy(err error, gate tenants.Gate) bool {
	refusal, ok := errors.AsType[*tenants.Refusal](err)
	return ok && refusal.Gate == gate
}

func TestEditedTimingsBrakeByTheLogs(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		app.Crash()
		edited := b.Config
		edited.Timing.Poll = time.Millisecond
		edited.Timing.Lease = 10 * time.Millisecond
		edited.Timing.WriteTimeout = time.Nanosecond
		d, logs := openLogged(b, edited)
		if !strings.Contains(logs.String(), "timing.poll") || d.Config().Timing != b.Config.Timing {
			t.Errorf("the driver goes by %+v, and logged %q", d.Config().Timing, logs)
		}

		began := time.Now()
		_, err := d.Rollback(b.Ctx, cutover.Move{Tenants: []string{"acme"}, To: tenants.Replicate})
		b.Must(err)
		if waited := time.Since(began); waited < b.Config.Timing.Lease {
			t.Errorf("it waited %v for a silent proxy, less than the log's lease", waited)
		}

		before := b.State().Seq
		_, advanceErr := d.Advance(b.Ctx, cutover.Move{Tenants: []string{"acme"}, To: tenants.Verify})
		if !errors.Is(advanceErr, config.ErrInvalid) || b.State().Seq != before {
			t.Errorf("advance: %v", advanceErr)
		}
		b.Set(b.AppWith(edited), "acme#u#p", "a write that takes longer than the file allows")

		edited.Target.Table = "other"
		if _, err := cutover.Open(b.Ctx, edited); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("with another target: %v", err)
		}
	})
}

func TestEditedTimingsCannotFinish(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.App("app")
		b.Migrate(tenants.StopWrite, "*")
		edited := b.Config
		edited.Timing.Grace = time.Second
		d, _ := openLogged(b, edited)
		_, err := d.Finish(b.Ctx, cutover.FinishOptions{})
		if !errors.Is(err, config.ErrInvalid) || b.State().CloseSeq != 0 {
			t.Errorf("got %v, and the close is entry %d", err, b.State().CloseSeq)
		}
	})
}

func TestASlipHoldsUpNoRealTenant(t *testing.T) {
	for _, key := range []string{"{tenant}#{user}#{period}", "{user}#{tenant}#{period}"} {
		opts := testbed.Options{Configure: func(c *config.Config) { c.Key = key }}
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			b.Set(b.Table(testbed.Source), "acme#acme#p", "v")
			b.Set(b.Table(testbed.Source), "globex#globex#p", "v")
			b.Force(tenants.RungSwitchRead, "*")
			move := cutover.Move{Tenants: []string{"acmee", "globex"}, To: tenants.Verify}
			_, err := b.Driver().Rollback(b.Ctx, move)
			wantUnknown(t, err, tenants.UnknownTenant{Name: "acmee", Near: "acme"})
			if state := b.State(); state.Rung("globex") != tenants.RungVerify || len(state.Named()) != 1 {
				t.Errorf("%s: globex is at rung %d, and the log names %q", key, state.Rung("globex"), state.Named())
			}
		})
	}
}

func TestRollbackByNameWhileBothTablesHang(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "globex")
		b.Force(tenants.RungSwitchRead, "acme", "*")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, Hang: true})
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Hang: true})
		d, logs := openLogged(b, b.Config)
		rollBack := func(name string) error {
			_, err := d.Rollback(b.Ctx, cutover.Move{Tenants: []string{name}, To: tenants.Verify})
			return err
		}

		b.Must(rollBack("globex"))
		if b.State().Rung("globex") != tenants.RungVerify || !strings.Contains(logs.String(), "could not be asked") {
			t.Errorf("globex is at rung %d; the logs: %s", b.State().Rung("globex"), logs)
		}
		wantUnknown(t, rollBack("ACME"), tenants.UnknownTenant{Name: "ACME", Unchecked: true, Near: "acme"})
		b.Must(rollBack("*"))
		wantUnknown(t, rollBack("nobody"), tenants.UnknownTenant{Name: "nobody", Unchecked: true})
	})
}

func TestMarksRefuseUnknownNames(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "globex")
		d := b.Driver()
		mark := cutover.Mark{Tenants: []string{"amce", "globex"}, Confirm: "users"}
		slip := tenants.UnknownTenant{Name: "amce", Near: "acme"}
		held, err := d.Hold(b.Ctx, mark)
		wantUnknown(t, err, slip)
		released, err := d.Release(b.Ctx, mark)
		wantUnknown(t, err, slip)
		skipped, err := d.Skip(b.Ctx, mark)
		wantUnknown(t, err, slip)
		if got := slices.Concat(held, released, skipped); !slices.Equal(got, []string{"globex", "globex", "globex"}) {
			t.Errorf("changed %q", got)
		}

		_, err = d.Hold(b.Ctx, cutover.Mark{Tenants: []string{"newco"}, AllowUnknown: true})
		if err != nil || !b.State().Of("newco").Held {
			t.Errorf("a tenant with no rows yet was not held: %v", err)
		}
	})
}

func TestAdvanceWarnsOfUnknownNames(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "globex")
		d, logs := openLogged(b, b.Config)
		_, err := d.Advance(b.Ctx, cutover.Move{Tenants: []string{"acmee", "globex"}, To: tenants.Replicate})
		b.Must(err)
		warned := strings.Contains(logs.String(), "unknown tenant acmee (did you mean acme?):")
		if !warned || b.State().Rung("acmee") != tenants.RungReplicate {
			t.Errorf("acmee is at rung %d; the logs: %s", b.State().Rung("acmee"), logs)
		}
	})
}

func TestAnAdvanceUnderWayYieldsToARollback(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.App("app")
		b.Migrate(tenants.Verify, "acme")
		b.Sweep("acme")
		b.App("dead").Crash() // the advance waits for it between its two steps
		d, _ := openLogged(b, b.Config)
		done := make(chan error)
		go func() {
			_, err := d.Advance(b.Ctx, cutover.Move{Tenants: []string{"acme"}, To: tenants.SwitchRead})
			done <- err
		}()
		time.Sleep(10 * time.Second)
		b.Append(log.Entry{
			Kind: log.KindMove, Tenants: []string{"acme"}, To: tenants.RungVerify, Rollback: true,
		})
		err := <-done
		if !isRefusalBy(err, "hold") || b.State().Rung("acme") != tenants.RungVerify {
			t.Errorf("acme is at rung %d after %v", b.State().Rung("acme"), err)
		}
	})
}

func TestEvictionNeedsConfirmation(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.App("dead").Crash()
		time.Sleep(time.Minute)
		d := b.Driver()
		members, err := d.Members(b.Ctx)
		b.Must(err)
		eviction := cutover.Eviction{IDs: []string{members[0].ID}}
		if err := d.EvictMembers(b.Ctx, eviction); !isRefusalBy(err, "confirm") {
			t.Fatalf("without confirmation: %v", err)
		}
		eviction.Confirm = "users"
		b.Must(d.EvictMembers(b.Ctx, eviction))
		members, err = d.Members(b.Ctx)
		if err != nil || len(members) != 0 {
			t.Errorf("members: %+v, %v", members, err)
		}
	})
}

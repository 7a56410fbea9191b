package rollout_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

func entries(b *testbed.Bed, keep func(log.Entry) bool) []log.Entry {
	all, err := b.Control().History(b.Ctx)
	b.Must(err)
	return slices.DeleteFunc(all, func(e log.Entry) bool { return !keep(e) })
}

func movesTo(rung tenants.Rung) func(log.Entry) bool {
	return func(e log.Entry) bool { return e.Kind == log.KindMove && e.To == rung }
}

func TestThousandTenantsInFourWavesKilledOnTheWay(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		c.Rollout.Waves = []config.Wave{
			named("t0007"), {Percent: 5, MaxSize: 1000}, {MaxSize: 1000}, {Rest: true, Slice: 1},
		}
		// Polls are what the test's real time goes on, so it has few of them.
		c.Timing.Poll, c.Timing.WriteTimeout, c.Timing.Grace = 4*time.Second, 2*time.Second, time.Second
		c.Gates.Soak, c.Gates.FinalSoak = 30*time.Second, time.Minute
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		names := numbered(1000)
		keys := append(b.Fill(1, 2, names[2:]...), b.Fill(20, 2, names[:2]...)...)
		one, two := b.App("one"), b.App("two")
		everywhere := startTraffic(b, one, keys, 1, 3, 400*time.Millisecond)
		written := []string{"t0007#w#1", "t0000#w#1", "t0500#w#1", "t0900#w#1"}
		workload := testbed.StartWorkload(1, written, 4*time.Second, one, two)

		// Each run is killed a little way into a step of another kind.
		kills := []struct {
			action rollout.Action
			to     tenants.Stage
			after  int
		}{
			{rollout.Advance, tenants.Verify, 1}, {rollout.Soak, tenants.SwitchRead, 1},
			{rollout.Backfill, tenants.Verify, 1}, {rollout.Sweep, tenants.SwitchRead, 2},
			{rollout.Advance, tenants.SwitchRead, 2}, {rollout.Watch, tenants.SwitchRead, 2},
			{rollout.Advance, tenants.StopWrite, 3}, {rollout.Watch, tenants.StopWrite, 3},
		}
		slowCopy := b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Source, Caller: "rollout"}, Latency: 400 * time.Millisecond,
		})
		for _, kill := range kills {
			ctx, cancel := context.WithCancel(b.Ctx)
			_, err := rollout.Run(ctx, b.As("rollout"), rollout.Options{Confirm: "users", OnStep: func(s rollout.Step) {
				if s.Action == kill.action && s.To == kill.to {
					kill.after--
					if kill.after == 0 {
						delay := time.Millisecond
						if s.Action != rollout.Advance {
							delay = 1500 * time.Millisecond
						}
						time.AfterFunc(delay, cancel)
					}
				}
			}})
			cancel()
			if !errors.Is(err, context.Canceled) {
				t.Fatalf("killed during %s to %s: %v", kill.action, kill.to, err)
			}
		}
		slowCopy()
		report, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Confirm: "users"})
		b.Must(err)
		everywhere.stop()
		b.Must(errors.Join(workload.Stop()...))
		b.Must(workload.Check(one))

		wantStage(t, b, tenants.StopWrite, append(names, tenants.Everyone)...)
		if n := everywhere.failures.Load(); n > 0 || everywhere.requests.Load() < 1000 {
			t.Errorf("%d of %d requests failed", n, everywhere.requests.Load())
		}
		var want []int
		for _, w := range report.Waves {
			for left := len(w.Tenants); left > 0; left -= w.Slice {
				want = append(want, min(left, w.Slice))
			}
		}
		want = append(want, 1) // everyone else
		if len(want) != 1+1+10+2+1 || report.Next != nil {
			t.Fatalf("slices of %v, and next %+v", want, report.Next)
		}
		// No kill has changed a slice, or made a job start again.
		for what, keep := range map[string]func(log.Entry) bool{
			"replicate":  movesTo(tenants.RungReplicate),
			"switch":     movesTo(tenants.RungSwitchRead),
			"stop-write": movesTo(tenants.RungStopWrite),
		} {
			var got []int
			for _, e := range entries(b, keep) {
				got = append(got, len(e.Tenants))
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s went in slices of %v, want %v", what, got, want)
			}
		}
		if backfills, sweeps := jobsOf(b, jobs.Backfill), jobsOf(b, jobs.Sweep); len(backfills) != 4 || len(sweeps) != 8 {
			t.Errorf("backfills of %v and sweeps of %v for four waves", sizes(backfills), sizes(sweeps))
		}
		_, err = b.Driver().Finish(b.Ctx, cutover.FinishOptions{})
		b.Must(err)
	})
}

func TestStopsAtSwitchReadAndLeavesParkedTenants(t *testing.T) {
	opts := withWaves(config.Wave{Percent: 100}, named("last"), config.Wave{Rest: true})
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 1, "acme", "held", "skipped", "back", "last")
		b.App("app")
		b.Append(log.Entry{Kind: log.KindHold, Tenants: []string{"held"}})
		b.Append(log.Entry{Kind: log.KindSkip, Tenants: []string{"skipped"}})
		b.Migrate(tenants.Verify, "back")
		b.Rollback(tenants.Replicate, "back")

		before := b.State().Seq
		dry, err := rollout.Run(b.Ctx, b.Config, rollout.Options{DryRun: true})
		b.Must(err)
		if b.State().Seq != before || dry.Next == nil || !slices.Equal(dry.Next.Tenants, []string{"acme"}) ||
			len(dry.Waves[0].Parked) != 3 {
			t.Fatalf("dry run: %+v", dry)
		}
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{Confirm: "yes"})
		wantRefusal(t, err, "confirm")
		wantStage(t, b, tenants.Pending, "acme")

		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{})
		b.Must(err)
		wantStage(t, b, tenants.SwitchRead, "acme", "last", tenants.Everyone, "new")
		wantStage(t, b, tenants.Pending, "held", "skipped")
		wantStage(t, b, tenants.Replicate, "back")

		b.Append(log.Entry{Kind: log.KindRelease, Tenants: []string{"held", "back"}})
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{})
		b.Must(err)
		wantStage(t, b, tenants.SwitchRead, "held", "back")
	})
}

func TestHoldDuringASliceLetsTheOthersGoOn(t *testing.T) {
	testbed.Run(t, withWaves(named("a", "b")), func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{OnStep: func(s rollout.Step) {
			if s.Action == rollout.Advance && s.To == tenants.SwitchRead {
				b.Append(log.Entry{Kind: log.KindHold, Tenants: []string{"a"}})
			}
		}})
		b.Must(err)
		wantStage(t, b, tenants.Verify, "a")
		wantStage(t, b, tenants.SwitchRead, "b")
	})
}

func TestMovesOnlyInWorkingHours(t *testing.T) {
	testbed.Run(t, withWaves(named("acme")), func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		b.Config.Rollout.Hours = &config.Hours{From: "00:03", To: "00:05"} // virtual time starts at midnight
		b.Config.Gates.Soak = 3 * time.Minute
		ctx, cancel := context.WithTimeout(b.Ctx, 8*time.Minute)
		defer cancel()
		report, err := rollout.Run(ctx, b.Config, rollout.Options{})
		if !errors.Is(err, context.DeadlineExceeded) || report.Next.Action != rollout.AwaitHours ||
			report.Next.Until.UTC().Day() != 2 {
			t.Fatalf("got %v, and next %+v", err, report.Next)
		}
		wantStage(t, b, tenants.Verify, "acme")
		if first := entries(b, movesTo(tenants.RungReplicate))[0].Time; first.Minute() != 3 {
			t.Errorf("the first move was at %v", first)
		}
	})
}

func TestFailedWaveHaltsLaterOnes(t *testing.T) {
	for name, c := range map[string]struct {
		at     rollout.Action
		to     tenants.Stage
		inject func(*testbed.Bed, []string)
		check  func(*testing.T, *testbed.Bed, error)
	}{
		"a gate": {
			rollout.Soak, tenants.SwitchRead, corrupt,
			func(t *testing.T, _ *testbed.Bed, err error) { wantRefusal(t, err, tenants.GateMatchRate) },
		},
		"a job": {rollout.Backfill, tenants.Verify, onTarget("", emulator.Fault{
			EntryErr: func(int, []byte) error { return errBadRow },
		}),
			func(t *testing.T, _ *testbed.Bed, err error) {
				if !errors.Is(err, jobs.ErrFailedKeys) {
					t.Errorf("got %v", err)
				}
			}},
		"the guard": {rollout.Watch, tenants.SwitchRead, onTarget("app", emulator.Fault{Err: errDown}),
			func(t *testing.T, b *testbed.Bed, err error) {
				wantRefusal(t, err, "guard")
				wantStage(t, b, tenants.Verify, "acme")
			}},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, withWaves(named("acme"), named("later")), func(t *testing.T, b *testbed.Bed) {
				b.Config.Gates.Soak = 40 * time.Second
				keys := b.Fill(5, 1, "acme")
				startTraffic(b, b.App("app"), keys, 1, 0, 100*time.Millisecond)
				var p pager
				_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Alert: p.send, OnStep: func(s rollout.Step) {
					if s.Action == c.at && s.To == c.to {
						c.inject(b, keys)
					}
				}})
				c.check(t, b, err)
				wantStage(t, b, tenants.Pending, "later")
				if !slices.ContainsFunc(p.all(), func(s string) bool { return strings.Contains(s, "halted: wave wave-1") }) {
					t.Errorf("alerts: %q", p.all())
				}
			})
		})
	}
}

func TestRollbackByAnotherGuardHalts(t *testing.T) {
	testbed.Run(t, withWaves(named("later")), func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{OnStep: func(s rollout.Step) {
			if s.Action == rollout.Sweep {
				_, err := b.Driver().Rollback(b.Ctx, cutover.Move{
					Tenants: []string{"acme"}, To: tenants.Verify, Reason: "guard: it failed",
				})
				b.Must(err)
			}
		}})
		wantRefusal(t, err, "guard")
		wantStage(t, b, tenants.Verify, "later")
	})
}

func TestWriterOutsideTheProxyHaltsBeforeStopWrite(t *testing.T) {
	testbed.Run(t, withWaves(named("acme")), func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 1, "acme")
		b.App("app")
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Confirm: "users", OnStep: func(s rollout.Step) {
			if s.Action == rollout.Sweep && s.To == tenants.StopWrite {
				b.Set(b.Table(testbed.Source), "acme#behind#p", "x")
			}
		}})
		if !errors.Is(err, verify.ErrDifferences) || b.State().Of("acme").SweptAtSwitch {
			t.Errorf("got %v, and %+v", err, b.State().Of("acme"))
		}
		wantStage(t, b, tenants.SwitchRead, "acme")
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{Confirm: "users"})
		b.Must(err)
		wantStage(t, b, tenants.StopWrite, "acme")
	})
}

func TestWithoutAProxyIsRefused(t *testing.T) {
	testbed.Run(t, withWaves(named("acme")), func(t *testing.T, b *testbed.Bed) {
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{})
		wantRefusal(t, err, "proxy")
	})
}

func TestRidesOutControlOutages(t *testing.T) {
	testbed.Run(t, withWaves(named("acme")), func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 1, "acme")
		b.App("app")
		seen := map[string]bool{}
		_, err := rollout.Run(b.Ctx, b.As("rollout"), rollout.Options{OnStep: func(s rollout.Step) {
			if step := string(s.Action) + string(s.To); !seen[step] {
				seen[step] = true
				time.AfterFunc(90*time.Second, b.Server.Inject(emulator.Fault{
					Match: emulator.Match{Table: testbed.Control, Caller: "rollout"}, Err: errDown,
				}))
			}
		}})
		b.Must(err)
		wantStage(t, b, tenants.SwitchRead, "acme")
	})
}

func TestStoppedMidSwitchLeavesWritesIndependentOfTheTarget(t *testing.T) {
	testbed.Run(t, withWaves(named("acme")), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.Verify, "acme")
		b.Sweep("acme")
		// A write that hangs keeps the proxy from acknowledging the rung between the two stages.
		write := b.Server.Hold(emulator.Match{Table: testbed.Source, Caller: "app"})
		written := make(chan error)
		go func() { written <- app.Apply(b.Ctx, "acme#u#p", testbed.SetValue("x")) }()
		<-write.Arrived()
		ctx, cancel := context.WithTimeout(b.Ctx, 3*time.Second)
		defer cancel()
		if _, err := rollout.Run(ctx, b.Config, rollout.Options{}); err == nil ||
			len(entries(b, movesTo(tenants.RungStrict))) != 1 {
			t.Fatalf("got %v, want a stop on the way to switch-read", err)
		}
		wantStage(t, b, tenants.Verify, "acme")
		if b.State().Of("acme").Parked() {
			t.Error("a rerun would pass it by")
		}
		write.Release()
		b.Must(<-written)
	})
}

func TestTableWithoutTenantsNeedsNoWaves(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Key, c.Layout.Key = "{id}", "{id}" }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 1, "x")
		b.App("app")
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{})
		b.Must(err)
		wantStage(t, b, tenants.SwitchRead, tenants.Everyone)
		if got := b.Dump(b.Table(testbed.Target), bigtable.RowList(keys)); len(got) != len(keys) {
			t.Errorf("the target has %q", got)
		}
	})
}

func TestBadWaves(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		bad := map[string][]config.Wave{"declares no wave": nil, "lists '*'": {named("*")}, `"a#b"`: {named("a#b")}}
		for want, waves := range bad {
			b.Config.Rollout.Waves = waves
			_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{})
			if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	})
}

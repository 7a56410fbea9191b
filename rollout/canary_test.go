package rollout_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestWavesStayAtStopWriteBeforeTheNextFollows(t *testing.T) {
	opts := unhurried(config.Wave{Tenants: numbered(4), Slice: 1}, named("later"))
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		const soak = 24 * time.Hour
		b.Config.Gates.FinalSoak = soak
		b.App("app")
		dry, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Confirm: "users", DryRun: true})
		b.Must(err)
		for err = context.DeadlineExceeded; errors.Is(err, context.DeadlineExceeded); {
			ctx, kill := context.WithTimeout(b.Ctx, 7*time.Hour)
			_, err = rollout.Run(ctx, b.Config, rollout.Options{Confirm: "users"})
			kill()
		}
		b.Must(err)
		moves := entries(b, movesTo(tenants.RungHandover))
		least := []time.Duration{10 * time.Hour, 2 * time.Hour, 2 * time.Hour, soak}
		for i, want := range least {
			if got := moves[i+1].Time.Sub(moves[i].Time); got < want {
				t.Errorf("%q followed after %v, want %v", moves[i+1].Tenants, got, want)
			}
		}
		if n := len(jobsOf(b, jobs.Sweep)); n != 4 {
			t.Errorf("%d sweeps for two waves", n)
		}
		// The forecast leaves out the moves, which take a few of these long polls each.
		if late := moves[4].Time.Sub(dry.Cost.End); late < 0 || late > 4*time.Hour {
			t.Errorf("it ended %v after the forecast", late)
		}
	})
}

func TestWaveStopsTheRolloutAfterIt(t *testing.T) {
	waves := []config.Wave{named("a"), {Name: "second", Tenants: []string{"b"}}, named("c")}
	testbed.Run(t, withWaves(waves...), func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Wave: "secnod"})
		if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), "second") {
			t.Errorf("an unknown wave: %v", err)
		}
		_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{Wave: "second", Confirm: "yes"})
		if err == nil || !strings.Contains(err.Error(), "--confirm users --wave second") {
			t.Errorf("a wrong confirmation: %v", err)
		}
		report, err := rollout.Run(b.Ctx, b.Config, rollout.Options{Wave: "second", Confirm: "users"})
		b.Must(err)
		wantStage(t, b, tenants.StopWrite, "a", "b")
		wantStage(t, b, tenants.Pending, "c")
		if report.Next != nil || report.Waves[1].Later || !report.Waves[2].Later {
			t.Errorf("got %+v", report)
		}
	})
}

// canaryBed has acme at stop-write, and "later" next in line. fail has the target refuse that many of acme's writes.
func canaryBed(t *testing.T, test func(t *testing.T, b *testbed.Bed, app *testbed.App, fail func(writes int))) {
	opts := testbed.Options{Layout: testbed.Pack, Configure: func(c *config.Config) {
		c.Rollout.Waves = []config.Wave{named("acme"), named("later")}
		c.Timing.Poll = 2 * time.Second
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "later")
		b.Migrate(tenants.StopWrite, "acme")
		b.Config.Gates.FinalSoak = 10 * time.Minute
		test(t, b, app, func(writes int) {
			defer b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target, Caller: "app"}, Err: errDown})()
			for range writes {
				ctx, cancel := context.WithTimeout(b.Ctx, 15*time.Second)
				if app.Apply(ctx, "acme#u#p", testbed.SetValue("x")) == nil {
					t.Error("a write succeeded without the target")
				}
				cancel()
			}
		})
	})
}

var confirmed = rollout.Options{Confirm: "users"}

func TestErrorsAtStopWriteHaltUntilAPersonDecides(t *testing.T) {
	canaryBed(t, func(t *testing.T, b *testbed.Bed, _ *testbed.App, fail func(int)) {
		fail(4) // while no rollout runs
		var p pager
		for _, opts := range []rollout.Options{{Confirm: "users", Alert: p.send}, confirmed, {}, {DryRun: true}} {
			_, err := rollout.Run(b.Ctx, b.Config, opts)
			wantRefusal(t, err, tenants.GateGuard)
		}
		wantStage(t, b, tenants.SwitchRead, "later")
		if alerts := p.all(); len(alerts) != 1 || !strings.Contains(alerts[0], "of acme at stop-write") {
			t.Errorf("alerts: %q", alerts)
		}
		s, err := b.Driver().Status(b.Ctx)
		b.Must(err)
		told := slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, "release acme") })
		if !told || s.Progress.ETAUnknown == "" {
			t.Errorf("the status warns of %q, with %+v", s.Warnings, s.Progress)
		}

		fail(4) // the fault outlasts the halt
		time.Sleep(15 * time.Minute)
		_, err = b.Driver().Release(b.Ctx, cutover.Mark{Tenants: []string{"acme"}})
		b.Must(err)
		released := time.Now()
		ctx, kill := context.WithTimeout(b.Ctx, 2*time.Minute)
		defer kill()
		if _, err := rollout.Run(ctx, b.Config, confirmed); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("after the release: %v", err)
		}
		_, err = rollout.Run(b.Ctx, b.Config, confirmed)
		b.Must(err)
		if after := b.State().Of("later").MovedAt.Sub(released); after < b.Config.Gates.FinalSoak {
			t.Errorf("the next wave followed %v after the release", after)
		}
	})
}

func TestASuddenFaultAtStopWriteHaltsAfterMuchHealthyTraffic(t *testing.T) {
	canaryBed(t, func(t *testing.T, b *testbed.Bed, app *testbed.App, fail func(int)) {
		b.Config.Guard.Window = 2 * time.Minute
		for range 1000 {
			b.Get(app, "acme#u#p")
		}
		defer time.AfterFunc(5*time.Minute, func() { fail(6) }).Stop()
		_, err := rollout.Run(b.Ctx, b.Config, confirmed)
		wantRefusal(t, err, tenants.GateGuard)
		wantStage(t, b, tenants.SwitchRead, "later")
		time.Sleep(2 * time.Minute) // for the writes to end
	})
}

package rollout_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAHaltOutlastsARestart(t *testing.T) {
	for decision, want := range map[string]tenants.Stage{"release": tenants.SwitchRead, "hold": tenants.Verify} {
		t.Run(decision, func(t *testing.T) {
			testbed.Run(t, withWaves(named("acme"), named("globex")), func(t *testing.T, b *testbed.Bed) {
				b.Fill(1, 1, "acme", "globex")
				b.App("app")
				b.Migrate(tenants.SwitchRead, "acme")
				acme := []string{"acme"}
				byGuard := cutover.Move{Tenants: acme, To: tenants.Verify, Reason: "guard: slow"}
				_, err := b.Driver().Rollback(b.Ctx, byGuard)
				b.Must(err)

				for _, opts := range []rollout.Options{{DryRun: true}, {}, {}} {
					_, err := rollout.Run(b.Ctx, b.Config, opts)
					wantRefusal(t, err, "guard")
					wantStage(t, b, tenants.Pending, "globex")
				}
				decide := b.Driver().Release
				if decision == "hold" {
					decide = b.Driver().Hold
				}
				_, err = decide(b.Ctx, cutover.Mark{Tenants: acme})
				b.Must(err)
				_, err = rollout.Run(b.Ctx, b.Config, rollout.Options{})
				b.Must(err)
				wantStage(t, b, want, "acme")
				wantStage(t, b, tenants.SwitchRead, "globex")
			})
		})
	}
}

func TestGuardWorksWithEditedTimingsAndASlip(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(10, 2, "acme"), b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Config.Timing.Poll = time.Hour
		b.Config.Timing.Lease = 2 * time.Hour
		b.Config.Timing.MaxStale = 2 * time.Hour
		b.Config.Rollout.Waves = []config.Wave{named("acme")}
		if _, err := rollout.Run(b.Ctx, b.Config, rollout.Options{}); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("a rollout with edited timings: %v", err)
		}
		err := rollout.Guard(b.Ctx, b.Config, rollout.GuardOptions{Tenants: []string{"acmee"}})
		if _, ok := errors.AsType[*tenants.UnknownError](err); !ok {
			t.Errorf("a guard with nobody to guard: %v", err)
		}

		var p pager
		rollbacks, _ := startGuard(b, rollout.GuardOptions{Tenants: []string{"acme", "nobody"}, Alert: p.send})
		startTraffic(b, app, keys, 2, 0, 10*time.Millisecond)
		wantNoRollback(t, rollbacks, 5*time.Second)
		if alerts := p.all(); len(alerts) != 1 || !strings.Contains(alerts[0], "unknown tenant nobody") {
			t.Errorf("alerts: %q", alerts)
		}
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Err: errDown})
		awaitRollback(t, rollbacks, time.Minute)
		wantStage(t, b, tenants.Verify, "acme")
	})
}

func TestGuardOfEveryoneKeepsThoseWhoPartFromIt(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(10, 2, "acme"), b.App("app")
		rollbacks, _ := startGuard(b, rollout.GuardOptions{Tenants: []string{tenants.Everyone}})
		time.Sleep(time.Second)
		b.Migrate(tenants.SwitchRead, "acme")
		startTraffic(b, app, keys, 2, 0, 10*time.Millisecond)
		wantNoRollback(t, rollbacks, 5*time.Second)
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Err: errDown})
		awaitRollback(t, rollbacks, time.Minute)
		wantStage(t, b, tenants.Verify, "acme")
	})
}

package rollout_test

import (
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestWaitsOnAGateThatMayOpen(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		c.Rollout.Waves = []config.Wave{named("acme")}
		c.Gates.MaxLatencyRatio = 2
		c.Timing.Poll = 2 * time.Second
		c.Timing.MaxStale = 5 * time.Minute
	}}
	for name, recovers := range map[string]bool{"it opens": true, "it stays shut": false} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				keys, app := b.Fill(5, 1, "acme"), b.App("app")
				b.Migrate(tenants.Verify, "acme")
				b.Sweep("acme")
				speedUp := b.Server.Inject(emulator.Fault{
					Match: emulator.Match{Table: testbed.Target, Caller: "app"}, Latency: 50 * time.Millisecond,
				})
				slow := startTraffic(b, app, keys, 1, 0, time.Second)
				time.Sleep(30 * time.Second)
				slow.stop()
				time.Sleep(time.Minute)

				var waits []rollout.Step
				_, err := rollout.Run(b.Ctx, b.Config, rollout.Options{OnStep: func(s rollout.Step) {
					if s.Action != rollout.AwaitGate {
						return
					}
					waits = append(waits, s)
					if recovers {
						speedUp()
						startTraffic(b, app, keys, 1, 0, 100*time.Millisecond)
					}
				}})
				if len(waits) != 1 || waits[0].Shut.Gate != tenants.GateLatency {
					t.Fatalf("it waited for %+v, and ended with %v", waits, err)
				}
				if recovers {
					b.Must(err)
					return
				}
				wantRefusal(t, err, tenants.GateLatency)
				if time.Now().Before(waits[0].Until) {
					t.Errorf("it gave up before %v", waits[0].Until)
				}
			})
		})
	}
}

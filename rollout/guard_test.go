package rollout_test

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// guarded has the default bounds, which a bed would loosen.
var guarded = testbed.Options{Configure: func(c *config.Config) { c.Guard.MaxLatencyRatio = 4 }}

func onTarget(caller string, f emulator.Fault) func(*testbed.Bed, []string) {
	f.Table, f.Caller = testbed.Target, caller
	return func(b *testbed.Bed, _ []string) { b.Server.Inject(f) }
}

// corrupt adds a column that the application's writes do not replace.
func corrupt(b *testbed.Bed, keys []string) {
	for _, key := range keys {
		mut := bigtable.NewMutation()
		mut.Set("e", "junk", 1000, []byte("x"))
		b.Must(b.Table(testbed.Target).Apply(b.Ctx, key, mut))
	}
}

type scenario struct {
	name                string
	inject              func(*testbed.Bed, []string)
	callers, writeEvery int
	// sample, if set, replaces the default share of shadow reads.
	sample float64
	want   rollout.Cause
}

// Faults for the caller "app" alone are ones that the guard's own reads cannot see.
var scenarios = []scenario{
	{
		name: "errors", inject: onTarget("app", emulator.Fault{Err: errDown}), callers: 2, writeEvery: 5,
		want: rollout.Errors,
	},
	{name: "hung reads", inject: onTarget("app", emulator.Fault{Hang: true}), callers: 1, want: rollout.Errors},
	{
		name: "hung writes", inject: onTarget("", emulator.Fault{Hang: true}), callers: 1, writeEvery: 1,
		want: rollout.Errors,
	},
	{
		name: "slow", inject: onTarget("", emulator.Fault{Latency: 300 * time.Millisecond}), callers: 2, writeEvery: 5,
		want: rollout.Latency,
	},
	{
		name: "slow for the proxy", inject: onTarget("app", emulator.Fault{Latency: 200 * time.Millisecond}),
		callers: 2, sample: 1, want: rollout.Latency,
	},
	{name: "corrupt", inject: corrupt, callers: 2, writeEvery: 5, want: rollout.Mismatches},
	{
		name:   "only writes hang",
		inject: onTarget("app", emulator.Fault{Match: emulator.Match{Method: "MutateRow"}, Hang: true}), callers: 2,
		writeEvery: 1, want: rollout.Errors,
	},
}

// play gives a tenant enough healthy traffic to use up its first thousand shadow reads, injects a
// fault, and returns how long the tenant took to be back at verify.
func (s scenario) play(b *testbed.Bed, p *pager) (time.Duration, rollout.Rollback) {
	if s.sample > 0 {
		b.Config.Shadow.Sample = s.sample
	}
	keys, app := b.Fill(10, 2, "acme"), b.App("app")
	b.Fill(1, 1, "idle")
	b.Migrate(tenants.SwitchRead, "acme", "idle")
	rollbacks, _ := startGuard(b, rollout.GuardOptions{Alert: p.send})
	startTraffic(b, app, keys, s.callers, s.writeEvery, time.Duration(s.callers)*5*time.Millisecond)
	select {
	case r := <-rollbacks:
		b.T.Fatalf("rolled back while healthy: %+v", r)
	case <-time.After(8*time.Second + 130*time.Millisecond):
	}
	began := time.Now()
	s.inject(b, keys)
	r := awaitRollback(b.T, rollbacks, time.Minute)
	return time.Since(began), r
}

func TestGuardRollsBackWithinFiveSeconds(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
				var p pager
				took, r := s.play(b, &p)
				t.Logf("%v of virtual time: %s", took, r.Reason)
				if took > 5*time.Second || r.Cause != s.want || !slices.Equal(r.Tenants, []string{"acme"}) {
					t.Errorf("after %v: %+v, want acme rolled back for %s", took, r, s.want)
				}
				wantStage(t, b, tenants.Verify, "acme")
				wantStage(t, b, tenants.SwitchRead, "idle")

				b.Config.Rollout.Waves = []config.Wave{named("acme")}
				report, err := rollout.Run(b.Ctx, b.Config, rollout.Options{})
				wantRefusal(t, err, "guard")
				wantStage(t, b, tenants.Verify, "acme")
				if note := b.State().Of("acme").Note; note != r.Reason || !slices.Equal(report.Waves[0].Parked, r.Tenants) {
					t.Errorf("the log says %q, and the rollout %+v", note, report)
				}
				time.Sleep(time.Second)
				if alerts := p.all(); len(alerts) != 1 || !strings.Contains(alerts[0], "acme rolled back") {
					t.Errorf("alerts: %q", alerts)
				}
			})
		})
	}
}

// BenchmarkGuard plays the same faults on real time, with the default timings. Run it with -benchtime 1x.
func BenchmarkGuard(b *testing.B) {
	opts := testbed.Options{
		Configure: func(c *config.Config) { c.Timing, c.Guard.MaxLatencyRatio = config.Default().Timing, 4 },
	}
	for _, s := range scenarios {
		b.Run(s.name, func(b *testing.B) {
			var total time.Duration
			for range b.N {
				took, r := s.play(testbed.Listen(b, opts), &pager{})
				b.Log(r.Reason)
				total += took
			}
			b.ReportMetric(total.Seconds()/float64(b.N), "s/rollback")
		})
	}
}

func TestGuardToleratesWhatIsWithinBounds(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		busy, quiet, app := b.Fill(10, 1, "busy"), b.Fill(1, 1, "quiet"), b.App("app")
		b.Migrate(tenants.SwitchRead, "busy", "quiet")
		rollbacks, _ := startGuard(b, rollout.GuardOptions{})
		startTraffic(b, app, busy, 1, 0, 20*time.Millisecond)
		startTraffic(b, app, quiet, 1, 0, 5*time.Second)
		time.Sleep(10 * time.Second)

		var calls atomic.Int64
		b.Server.Inject(emulator.Fault{Err: errDown, Match: emulator.Match{Table: testbed.Target, Caller: "app",
			When: func(req proto.Message) bool {
				return calls.Add(1)%500 == 0 || mentions(req, "quiet")
			}}})
		// A guard that cannot reach either table knows nothing about the target.
		b.Server.Inject(emulator.Fault{Err: errDown, Match: emulator.Match{Table: testbed.Target, Caller: "guard"}})
		b.Server.Inject(emulator.Fault{Err: errDown, Match: emulator.Match{Table: testbed.Source, Caller: "guard"}})
		wantNoRollback(t, rollbacks, 40*time.Second)
	})
}

func mentions(req proto.Message, s string) bool {
	wire, _ := proto.Marshal(req)
	return strings.Contains(string(wire), s)
}

func TestGuardTellsEveryoneFromThoseWhoLeftIt(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		own, follower, app := b.Fill(5, 1, "acme"), b.Fill(5, 1, "other"), b.App("app")
		b.Migrate(tenants.Verify, tenants.Everyone)
		b.Sweep(tenants.Everyone)
		b.Advance(tenants.SwitchRead, "acme")
		b.Advance(tenants.SwitchRead, tenants.Everyone)
		rollbacks, _ := startGuard(b, rollout.GuardOptions{})
		startTraffic(b, app, append(own, follower...), 1, 0, 50*time.Millisecond)
		time.Sleep(2 * time.Second)
		corrupt(b, follower)
		if r := awaitRollback(t, rollbacks, 5*time.Second); !slices.Equal(r.Tenants, []string{tenants.Everyone}) {
			t.Errorf("rolled back %q", r.Tenants)
		}
		wantNoRollback(t, rollbacks, 5*time.Second)
		wantStage(t, b, tenants.SwitchRead, "acme")
	})
}

func TestGuardCountsAfreshAfterARepair(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(5, 1, "acme"), b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		startTraffic(b, app, keys, 1, 0, 50*time.Millisecond)
		corrupt(b, keys)
		time.Sleep(5 * time.Second)
		_, err := verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: []string{"acme"}})
		if !errors.Is(err, verify.ErrDifferences) {
			t.Fatalf("the sweep that repairs: %v", err)
		}
		b.Sweep("acme")
		rollbacks, _ := startGuard(b, rollout.GuardOptions{})
		wantNoRollback(t, rollbacks, 5*time.Second)
		b.Append(log.Entry{Kind: log.KindProven, Tenants: []string{"acme"}, Under: b.State().Seq, Restart: true})
		wantNoRollback(t, rollbacks, 2*time.Second)
		corrupt(b, keys[:1])
		awaitRollback(t, rollbacks, 5*time.Second)
	})
}

func TestSlowRollbackDelaysNoOther(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		first, second, app := b.Fill(5, 1, "first"), b.Fill(5, 1, "second"), b.App("app")
		b.Migrate(tenants.SwitchRead, "first", "second")
		rollbacks, _ := startGuard(b, rollout.GuardOptions{})
		startTraffic(b, app, append(first, second...), 1, 0, 50*time.Millisecond)
		time.Sleep(2 * time.Second)
		stuck := b.Server.Hold(emulator.Match{Table: testbed.Control, Caller: "guard", Method: "CheckAndMutateRow"})
		corrupt(b, first)
		<-stuck.Arrived()
		corrupt(b, second)
		if r := awaitRollback(t, rollbacks, 5*time.Second); r.Tenants[0] != "second" {
			t.Errorf("rolled back %q", r.Tenants)
		}
		stuck.Release()
		awaitRollback(t, rollbacks, 5*time.Second)
		wantStage(t, b, tenants.Verify, "first", "second")
	})
}

func TestGuardCompletesAnAbandonedRollback(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		b.Force(tenants.RungSwitchRead, "acme")
		b.Append(log.Entry{
			Kind: log.KindMove, Tenants: []string{"acme"}, To: tenants.RungStrict, Rollback: true, Reason: "by hand",
		})
		rollbacks, _ := startGuard(b, rollout.GuardOptions{})
		if r := awaitRollback(t, rollbacks, 5*time.Second); r.Cause != rollout.Unfinished || r.Reason != "by hand" {
			t.Errorf("got %+v", r)
		}
		wantStage(t, b, tenants.Verify, "acme")
	})
}

func TestGuardOutlastsAControlOutage(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(5, 1, "acme"), b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		var p pager
		rollbacks, _ := startGuard(b, rollout.GuardOptions{Alert: p.send})
		startTraffic(b, app, keys, 1, 0, 500*time.Millisecond)
		time.Sleep(2 * time.Second)
		restore := b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Control, Caller: "guard"}, Err: errDown,
		})
		corrupt(b, keys)
		wantNoRollback(t, rollbacks, 2*time.Minute)
		if alerts := p.all(); len(alerts) != 1 || !strings.Contains(alerts[0], "cannot read the control table") {
			t.Errorf("alerts: %q", alerts)
		}
		restore()
		awaitRollback(t, rollbacks, 10*time.Second)
	})
}

func TestGuardDryRunAndSelection(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(2, 1, "acme", "other"), b.App("app")
		b.Migrate(tenants.SwitchRead, "acme", "other")
		var p pager
		rollbacks, _ := startGuard(b, rollout.GuardOptions{Tenants: []string{"acme"}, DryRun: true, Alert: p.send})
		startTraffic(b, app, keys, 1, 0, 50*time.Millisecond)
		time.Sleep(time.Second)
		corrupt(b, keys)
		if r := awaitRollback(t, rollbacks, 5*time.Second); !slices.Equal(r.Tenants, []string{"acme"}) {
			t.Errorf("would roll back %q", r.Tenants)
		}
		wantNoRollback(t, rollbacks, 10*time.Second)
		wantStage(t, b, tenants.SwitchRead, "acme", "other")
		if len(p.all()) > 0 {
			t.Errorf("alerts: %q", p.all())
		}
	})
}

func TestGuardsReadsDoNotGrowWithTraffic(t *testing.T) {
	testbed.Run(t, guarded, func(t *testing.T, b *testbed.Bed) {
		names := numbered(20)
		keys, app := b.Fill(1, 1, names...), b.App("app")
		b.Migrate(tenants.SwitchRead, names...)
		var calls atomic.Int64
		b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if c.Caller == "guard" {
				calls.Add(1)
			}
			return emulator.Fault{}
		})
		startGuard(b, rollout.GuardOptions{})
		time.Sleep(1250 * time.Millisecond)
		count := func() int64 {
			calls.Store(0)
			time.Sleep(3 * time.Second)
			return calls.Load()
		}
		idle := count()
		startTraffic(b, app, keys, 3, 5, 10*time.Millisecond)
		if busy := count(); busy != idle || idle == 0 {
			t.Errorf("%d calls when idle, and %d under traffic", idle, busy)
		}
	})
}

package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// Init and abort are killed at each call that changes anything, and run again, under traffic that is checked.

// confirmed is init or abort, with its confirmation.
type confirmed func(context.Context, config.Config) error

func initCommand(ctx context.Context, cfg config.Config) error {
	_, err := cutover.InitWith(ctx, cfg, cutover.InitOptions{Confirm: cfg.Name})
	return err
}

func abortCommand(ctx context.Context, cfg config.Config) error {
	_, err := cutover.Abort(ctx, cfg, cutover.AbortOptions{Confirm: cfg.Name})
	return err
}

// killer kills a command at one of its changes, which lands all the same.
type killer struct {
	step    int64
	lands   time.Duration
	changes atomic.Int64
}

func (k *killer) struck() bool { return k.changes.Load() >= k.step }

// run runs a command, which is killed if its changes, with those of earlier ones, reach the step.
func (k *killer) run(b *testbed.Bed, do confirmed) (killed bool) {
	if k.struck() {
		return false
	}
	ctx, kill := context.WithCancel(b.Ctx)
	defer kill()
	defer b.Server.Intercept(func(c emulator.Call) emulator.Fault {
		reads := slices.ContainsFunc([]string{"ReadRows", "Get", "List", "Sample", "Ping"}, func(prefix string) bool {
			return strings.HasPrefix(c.Method, prefix)
		})
		switch {
		case c.Caller != "killed":
		case k.struck():
			return emulator.Fault{Err: errDenied}
		case !reads && k.changes.Add(1) == k.step:
			time.AfterFunc(time.Nanosecond, kill)
			return emulator.Fault{Late: k.lands}
		}
		return emulator.Fault{}
	})()
	err := do(ctx, b.As("killed"))
	if !k.struck() {
		b.Must(err)
	}
	time.Sleep(time.Millisecond)
	return k.struck()
}

// complete runs a command to its end, with one kill if the step is among its own. between runs after that.
func (k *killer) complete(b *testbed.Bed, do confirmed, between func()) {
	if !k.struck() && !k.run(b, do) {
		return
	}
	between()
	err := do(b.Ctx, b.As("operator"))
	if refusal, ok := errors.AsType[*tenants.Refusal](err); ok && refusal.Gate == tenants.GateStopped {
		err = do(b.Ctx, b.As("operator")) // the killed command's last entry overtook it
	}
	b.Must(err)
}

// shortWaits spares the polls of a test that waits out leases and requests.
var shortWaits = config.Timing{
	Poll: time.Second, Lease: 5 * time.Second, WriteTimeout: 2 * time.Second, Grace: time.Second, MaxStale: time.Minute,
}

// atEveryStep runs test once for each step, until one is beyond the commands' last.
func atEveryStep(t *testing.T, opts testbed.Options, least int64, test func(*testing.T, *testbed.Bed, *killer)) {
	configure := opts.Configure
	opts.Configure = func(c *config.Config) {
		c.Timing = shortWaits
		if configure != nil {
			configure(c)
		}
	}
	for step, struck := int64(1), true; struck; step++ {
		k := &killer{step: step, lands: time.Microsecond}
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) { test(t, b, k) })
		})
		struck = k.struck()
		if !struck && step <= least {
			t.Errorf("the commands made only %d changes", step-1)
		}
	}
}

// lateOnOddSteps has every other kill leave a request that lands while the command runs again.
func (k *killer) lateOnOddSteps(b *testbed.Bed) {
	if k.step%2 == 1 {
		k.lands = b.Config.Timing.Settle() - 100*time.Millisecond
	}
}

var busyKeys = []string{"acme#w#p1", "acme#w#p2", "beta#w#p1"}

func stopTraffic(b *testbed.Bed, load *testbed.Workload, apps ...*testbed.App) {
	b.T.Helper()
	b.Must(errors.Join(load.Stop()...))
	for _, app := range apps {
		b.Must(app.Proxy.Close(b.Ctx))
	}
}

func wantWholeTable(b *testbed.Bed, app *testbed.App) {
	b.T.Helper()
	got, want := b.Dump(app, bigtable.InfiniteRange("")), b.Dump(b.Table(testbed.Source), bigtable.InfiniteRange(""))
	if !slices.Equal(got, want) {
		b.T.Errorf("the application reads %q, and the source holds %q", got, want)
	}
}

func TestAnAmendmentSurvivesAKillAtEveryStep(t *testing.T) {
	wrong := testbed.Options{Configure: func(c *config.Config) { c.Key = "{user}#{tenant}#{period}" }}
	for name, target := range map[string]string{"same target": testbed.Target, "new target": "users_v3"} {
		t.Run(name, func(t *testing.T) {
			atEveryStep(t, wrong, 10, func(t *testing.T, old *testbed.Bed, k *killer) {
				k.lateOnOddSteps(old)
				old.Fill(2, 2, "acme", "beta")
				apps := []*testbed.App{old.App("old")}
				old.Advance(tenants.Replicate, tenants.Everyone)
				old.Backfill(tenants.Everyone)
				load := testbed.StartWorkload(uint64(k.step), busyKeys, 2*time.Second, apps[0])

				b := old.Edited(func(c *config.Config) {
					c.Key = "{tenant}#{user}#{period}"
					c.Layout = testbed.Pack
					c.Target.Table = target
				})
				k.complete(b, initCommand, func() { apps = append(apps, old.App("restarted")) })
				time.Sleep(b.Config.Timing.Settle())
				if rows := b.Dump(b.Table(target), bigtable.InfiniteRange("")); len(rows) != 1 {
					t.Errorf("the cleared target holds %q", rows)
				}
				if tables, _ := b.Admin.Tables(b.Ctx); len(tables) != 5 {
					t.Errorf("the instance has the tables %q", tables)
				}
				stopTraffic(b, load, apps...)
				app := b.App("new")
				b.Migrate(tenants.SwitchRead, tenants.Everyone)
				wantWholeTable(b, app)
				b.Must(load.Check(app))
			})
		})
	}
}

// withTarget gives the migration a target that was there before it, or none.
func withTarget(existed bool) testbed.Options {
	return testbed.Options{NoInit: true, Prepare: func(b *testbed.Bed) {
		if existed {
			b.CreateTable(testbed.Target, map[string]bigtable.Family{"d": {GCPolicy: bigtable.MaxVersionsPolicy(3)}})
			b.Must(b.Admin.UpdateTableWithDeletionProtection(b.Ctx, testbed.Target, bigtable.Protected))
		}
	}}
}

func wantInstance(b *testbed.Bed, want string) {
	b.T.Helper()
	if got := b.Instance(); got != want {
		b.T.Errorf("the instance has\n%s\nwant\n%s", got, want)
	}
}

func TestAnAbortSurvivesAKillAtEveryStep(t *testing.T) {
	for _, existed := range []bool{false, true} {
		t.Run(fmt.Sprint("target existed ", existed), func(t *testing.T) {
			atEveryStep(t, withTarget(existed), 10, func(_ *testing.T, b *testbed.Bed, k *killer) {
				k.lateOnOddSteps(b)
				b.Fill(2, 2, "acme", "beta")
				before := b.Instance()
				b.Must(initCommand(b.Ctx, b.Config))
				apps := []*testbed.App{b.App("one"), b.App("two")}
				b.Migrate(tenants.SwitchRead, tenants.Everyone)
				load := testbed.StartWorkload(uint64(k.step), busyKeys, 2*time.Second, apps[0], apps[1])

				k.complete(b, abortCommand, func() { apps = append(apps, b.App("restarted")) })
				stopTraffic(b, load, apps...)
				k.complete(b, abortCommand, func() {})
				time.Sleep(b.Config.Timing.Settle())
				wantInstance(b, before)
				b.Must(load.Check(b.Table(testbed.Source)))
			})
		})
	}
}

func TestBeginningAgainSurvivesAKillAtEveryStep(t *testing.T) {
	atEveryStep(t, testbed.Options{Layout: testbed.Pack}, 6, func(_ *testing.T, b *testbed.Bed, k *killer) {
		k.lateOnOddSteps(b)
		b.Fill(2, 2, "acme", "beta")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, tenants.Everyone)
		load := testbed.StartWorkload(uint64(k.step), busyKeys, 2*time.Second, app)
		b.Must(abortCommand(b.Ctx, b.Config))
		k.complete(b, initCommand, func() { b.App("restarted") })
		b.Migrate(tenants.StopWrite, tenants.Everyone)
		stopTraffic(b, load)
		b.Must(load.Check(app))
	})
}

func TestAFirstInitThatIsKilledCanBeAborted(t *testing.T) {
	for _, again := range []bool{false, true} {
		t.Run(fmt.Sprint("run again ", again), func(t *testing.T) {
			atEveryStep(t, withTarget(false), 8, func(_ *testing.T, b *testbed.Bed, k *killer) {
				before := b.Instance()
				if k.run(b, initCommand) && again {
					b.Must(initCommand(b.Ctx, b.Config))
				}
				b.Must(abortCommand(b.Ctx, b.Config))
				b.Must(abortCommand(b.Ctx, b.Config))
				wantInstance(b, before)
			})
		})
	}
}

package cutover_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func abort(b *testbed.Bed) (cutover.AbortResult, error) {
	return cutover.Abort(b.Ctx, b.Config, cutover.AbortOptions{Confirm: b.Config.Name})
}

func mustAbort(b *testbed.Bed) cutover.AbortResult {
	b.T.Helper()
	res, err := abort(b)
	b.Must(err)
	return res
}

func wantInstance(t *testing.T, b *testbed.Bed, want string) {
	t.Helper()
	if got := b.Instance(); got != want {
		t.Errorf("the instance has\n%s\nwant\n%s", got, want)
	}
}

func protect(b *testbed.Bed, id string) {
	b.Must(b.Admin.UpdateTableWithDeletionProtection(b.Ctx, id, bigtable.Protected))
}

func TestAbortLeavesTheInstanceAsItFoundIt(t *testing.T) {
	for name, prepare := range map[string]func(*testbed.Bed){
		"a protected source": func(b *testbed.Bed) { protect(b, testbed.Source) },
		"tables that existed": func(b *testbed.Bed) {
			b.CreateTable(testbed.Target, map[string]bigtable.Family{"d": {GCPolicy: bigtable.MaxVersionsPolicy(7)}, "x": {}})
			protect(b, testbed.Target)
			b.CreateTable(testbed.Control, map[string]bigtable.Family{"r": {}})
			b.CreateTable(testbed.Journal, nil)
			b.CreateTable("btmigrate_claims", map[string]bigtable.Family{"c": {}})
		},
		"another migration": func(b *testbed.Bed) {
			b.CreateTable("orders", map[string]bigtable.Family{"d": {}})
			_, err := cutover.Init(b.Ctx, second(b, "orders", "orders_v2"))
			b.Must(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := brisk(testbed.Options{Layout: testbed.Pack, Prepare: prepare, NoInit: true})
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				b.Fill(2, 2, "acme", "beta", "gamma")
				before := b.Instance()
				mustInit(b, "")
				mustInit(b, "") // which protects a control table that existed
				app := b.App("app")
				load := testbed.StartWorkload(1, []string{"acme#w#p", "beta#w#p"}, time.Second, app)
				b.Migrate(tenants.SwitchRead, "acme")
				b.Migrate(tenants.Verify, "beta")
				b.Advance(tenants.Replicate, "*")

				_, err := cutover.Abort(b.Ctx, b.Config, cutover.AbortOptions{Confirm: "user"})
				refusedBy(t, err, "confirm", "abort --confirm users")
				planned, err := cutover.Abort(b.Ctx, b.Config, cutover.AbortOptions{DryRun: true})
				b.Must(err)
				if b.State().Rung("acme") != tenants.RungSwitchRead {
					t.Fatal("an abort that was not confirmed rolled back")
				}
				res := mustAbort(b)
				if !slices.Equal(res.Actions, planned.Actions) || res.Complete || len(res.Members) != 1 {
					t.Errorf("planned %+v, and did %+v", planned, res)
				}
				wantWarning(t, b, "the migration was aborted")
				wantError(t, b.TryAdvance(tenants.Replicate, "acme"), "aborted")

				restarted := b.App("restarted")
				if res := mustAbort(b); len(res.Actions) > 0 || res.Complete || len(res.Members) != 2 {
					t.Errorf("beside two proxies: %+v", res)
				}
				b.Must(errors.Join(load.Stop()...))
				b.Must(load.Check(restarted))
				b.Must(errors.Join(app.Proxy.Close(b.Ctx), restarted.Proxy.Close(b.Ctx)))
				for range 2 {
					if res := mustAbort(b); !res.Complete {
						t.Errorf("without proxies: %+v", res)
					}
					wantInstance(t, b, before)
				}
				if err := open(b, b.As("late")); !errors.Is(err, control.ErrNoLog) {
					t.Errorf("a proxy that starts now gets %v", err)
				}
				mustInit(b, "")
			})
		})
	}
}

func TestAMigrationIsAbortedFromSwitchReadAndBegunAgain(t *testing.T) {
	eachLayout(t, brisk(testbed.Options{}), func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 2, "acme")
		app := b.App("app")
		load := testbed.StartWorkload(2, []string{key}, time.Second, app)
		b.Migrate(tenants.SwitchRead, "acme")
		b.Set(app, "acme#settings", "v") // the proxy learns that acme has a key which does not fit
		b.Delete(app, "acme#settings")
		mustAbort(b)
		b.Delete(app, "acme#u0000#p00")

		wantWords(t, mustInit(b, ""), "begin the aborted migration again")
		if s := b.State().Of("acme"); s.Rung != tenants.RungPending || s.Parked() || s.Backfilled {
			t.Errorf("acme begins at %+v", s)
		}
		b.Migrate(tenants.SwitchRead, "acme") // with the proxy that ran throughout
		b.Must(errors.Join(load.Stop()...))
		b.Set(app, "acme#settings", "v")
		other := b.App("other")
		if got := b.Dump(other, bigtable.PrefixRange("acme#")); !slices.Equal(got,
			b.Dump(b.Table(testbed.Source), bigtable.PrefixRange("acme#"))) {
			t.Errorf("the tenant reads %q", got)
		}
		b.Delete(app, "acme#settings")
		b.Migrate(tenants.StopWrite, "acme")
		b.Must(load.Check(other))

		_, err := abort(b)
		refusedBy(t, err, "no-return", "finish")
	})
}

func TestAbortKeepsTheTargetForAProxyThatIsCutOff(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, b *testbed.Bed) {
		app, away := b.App("app"), b.App("away")
		b.Migrate(tenants.SwitchRead, "acme")
		load := testbed.StartWorkload(3, []string{key}, time.Second, app, away)
		heal := cutOff(b, "away")
		res, err := abort(b)
		refusedBy(t, err, "members", "members evict")
		if len(res.Actions) != 1 {
			t.Errorf("it did %q", res.Actions)
		}
		refusedBy(t, tryInit(b, "users"), "stopped", "migratectl abort")
		heal()
		mustAbort(b)
		time.Sleep(5 * time.Second)
		b.Must(errors.Join(load.Stop()...))
		b.Must(load.Check(away))
	})
}

func TestAbortRemovesNothingOfOthers(t *testing.T) {
	theirs := bigtable.NewMutation()
	theirs.Set("theirs", "c", 1000, []byte("v"))
	for why, meddle := range map[string]func(*testbed.Bed){
		"the family theirs": func(b *testbed.Bed) { b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Target, "theirs")) },
		"no longer the table": func(b *testbed.Bed) {
			b.DeleteTable(testbed.Target)
			b.CreateTable("orders", map[string]bigtable.Family{"theirs": {}})
			_, err := cutover.Init(b.Ctx, second(b, "orders", testbed.Target))
			b.Must(err)
		},
	} {
		testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, b *testbed.Bed) {
			b.Fill(2, 2, "acme")
			b.Migrate(tenants.Verify, "acme")
			meddle(b)
			b.Must(b.Table(testbed.Target).Apply(b.Ctx, "acme#u0000#p00", theirs))
			wantWords(t, strings.Join(mustAbort(b).Kept, "\n"), testbed.Target, why)
			if got := all(b, b.Table(testbed.Target)); !strings.Contains(got, "theirs:c") || strings.Contains(got, "d:c") {
				t.Errorf("the target holds %s", got)
			}
		})
	}
}

func TestRowsOfOthersInATargetThatExistedAreNotCleared(t *testing.T) {
	prepare := func(b *testbed.Bed) { b.CreateTable(testbed.Target, map[string]bigtable.Family{"d": {}}) }
	testbed.Run(t, brisk(testbed.Options{Layout: testbed.Salted, Prepare: prepare}), func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 2, "acme")
		b.Migrate(tenants.Verify, "acme")
		b.Rollback(tenants.Replicate, "acme")
		b.Set(b.Table(testbed.Target), "order-17", "theirs")
		_, err := abort(b)
		wantError(t, err, "did not write, such as order-17")
		wantError(t, tryInit(b.Edited(toPack), "users"), "did not write, such as order-17")
		if b.Get(b.Table(testbed.Target), "order-17") != "theirs" {
			t.Error("the row is gone")
		}
		b.Delete(b.Table(testbed.Target), "order-17")
		mustAbort(b)
	})
}

func TestAbortOvertakesADriverThatMovesTenantsUp(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		ended := make(chan error)
		go func() {
			var err error
			for i := 0; err == nil; i++ {
				err = b.TryAdvance(tenants.Replicate, fmt.Sprint("tenant", i))
			}
			ended <- err
		}()
		mustAbort(b)
		wantError(t, <-ended, "abort")
		if named := b.State().Named(); len(named) > 0 {
			t.Errorf("the log still has %q", named)
		}
	})
}

func TestAbortGoesByTheLogAndNotTheFile(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{NoInit: true}), func(t *testing.T, b *testbed.Bed) {
		b.CreateTable("orders", map[string]bigtable.Family{"d": {}})
		b.Set(b.Table("orders"), "row", "v")
		before := b.Instance()
		mustInit(b, "")
		b.Migrate(tenants.Verify, "acme")
		edited := b.Edited(func(c *config.Config) {
			c.Key = "{all}"
			c.Layout = testbed.Copy
			c.Target.Table = "orders"
			c.Timing.Lease *= 2
		})
		mustAbort(edited)
		mustAbort(edited)
		wantInstance(t, b, before)
	})
}

func TestAbortNeedsALogThatIsUpToDate(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		old := b.Backup(testbed.Control)
		b.Migrate(tenants.StopWrite, "*")
		b.Set(app, key, "only in the target")
		current := b.Backup(testbed.Control)
		old()
		_, err := abort(b)
		wantError(t, err, "out of date")
		b.Must(b.Admin.DropAllRows(b.Ctx, testbed.Control))
		_, err = abort(b)
		wantError(t, err, "has no log")

		current()
		time.Sleep(b.Config.Timing.Lease)
		b.Migrate(tenants.Finished, "*")
		old()
		_, err = abort(b)
		refusedBy(t, err, "pairing", "has finished")
		if got := b.Get(b.Table(testbed.Target), key); got != "only in the target" {
			t.Errorf("the row reads %q", got)
		}
	})
}

func TestARebuiltLogStillKnowsWhatInitMade(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{NoInit: true}), func(t *testing.T, b *testbed.Bed) {
		before := b.Instance()
		mustInit(b, "")
		b.DeleteTable(testbed.Control)
		mustInit(b, "")
		_, err := abort(b)
		refusedBy(t, err, "members", "wait")
		time.Sleep(2 * b.Config.Timing.MaxStale)
		mustAbort(b)
		mustAbort(b)
		wantInstance(t, b, before)
	})
}

package cutover_test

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
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

func TestADamagedTargetShutsEveryStepUp(t *testing.T) {
	damages := map[string]func(*testbed.Bed) error{
		"emptied":        func(b *testbed.Bed) error { return b.Admin.DropAllRows(b.Ctx, testbed.Target) },
		"deleted":        func(b *testbed.Bed) error { return b.Admin.DeleteTable(b.Ctx, testbed.Target) },
		"without tokens": func(b *testbed.Bed) error { return b.Admin.DeleteColumnFamily(b.Ctx, testbed.Target, "_btm") },
	}
	for name, damage := range damages {
		for _, to := range []tenants.Stage{tenants.Verify, tenants.SwitchRead, tenants.StopWrite, tenants.Finished} {
			t.Run(name+" before "+string(to), func(t *testing.T) {
				eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
					app := b.App("app")
					increment(b, app, key, 100)
					before := tenants.Stages()[slices.Index(tenants.Stages(), to)-1]
					b.Migrate(before, "*")
					if to == tenants.Verify {
						b.Backfill("*")
					} else {
						b.Sweep("*")
					}
					b.Must(damage(b))
					wantWarning(t, b, "drifted")
					if to == tenants.Finished {
						_, err := finish(b)
						refusedBy(t, err, "tables", "")
						return
					}
					refusedBy(t, b.TryAdvance(to, "*"), "tables", "")
					b.Rollback(tenants.Pending, "*")
					if n := increment(b, app, key, 1); n != 101 {
						t.Errorf("the counter is at %d", n)
					}
				})
			})
		}
	}
}

func TestRowsLostSinceTheSweepAreFoundByTheSample(t *testing.T) {
	damages := map[string]func(*testbed.Bed){
		"a tenant's rows leave the target": func(b *testbed.Bed) {
			for _, line := range b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange("")) {
				if key := strings.Split(line, `"`)[1]; strings.Contains(key, "t17#") {
					b.Delete(b.Table(testbed.Target), key)
				}
			}
		},
		"a tenant's rows leave the source": func(b *testbed.Bed) {
			b.Must(b.Admin.DropRowRange(b.Ctx, testbed.Source, "t17#"))
		},
	}
	for name, damage := range damages {
		for _, to := range []tenants.Stage{tenants.SwitchRead, tenants.StopWrite} {
			t.Run(name+" before "+string(to), func(t *testing.T) {
				eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
					var names []string
					for i := range 30 {
						names = append(names, fmt.Sprintf("t%02d", i))
					}
					b.Fill(8, 2, names...)
					b.App("app")
					b.Migrate(tenants.Stages()[slices.Index(tenants.Stages(), to)-1], names...)
					b.Sweep(names...)
					damage(b)
					err := b.TryAdvance(to, names...)
					refusedBy(t, err, "sample", "migratectl verify t17")
					refusedBy(t, b.TryAdvance(to, names...), "sweep", "migratectl verify t17")
					b.Advance(to, "t16")
				})
			})
		}
	}
}

func TestTheLastRungOfStopWriteIsCheckedWhenTakenLater(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(2, 1, "acme"), b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Force(tenants.RungHandover, "acme")
		b.Set(b.Table(testbed.Source), keys[0], "behind the proxy")
		refusedBy(t, b.TryAdvance(tenants.StopWrite, "acme"), "sample", "verify")
		if _, err := sweep(b, verify.Options{}); !errors.Is(err, verify.ErrDifferences) {
			t.Errorf("the sweep that repairs gave %v", err)
		}
		b.Sweep("acme")
		b.Advance(tenants.StopWrite, "acme")
		wantSourcesRows(t, b, app)
	})
}

func TestTheFinalSweepFollowsTheSoakAndIsFresh(t *testing.T) {
	const soak = time.Hour
	opts := testbed.Options{Configure: func(c *config.Config) { c.Gates.FinalSoak = soak }}
	eachLayout(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 1, "acme")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Must(app.Proxy.Close(b.Ctx)) // it would poll for a day
		stopWrite := func() error { return b.TryAdvance(tenants.StopWrite, "acme") }

		b.Sweep("acme")
		if blocker := statusOf(b).Tenants[0].BlockedBy; blocker != "soak" {
			t.Errorf("during the soak, status points to %s", blocker)
		}
		b.Set(b.Table(testbed.Source), keys[0], "behind the proxy")
		time.Sleep(soak)
		refusedBy(t, stopWrite(), "sweep", "verify")
		wantError(t, stopWrite(), "before the final soak had ended")

		res, err := sweep(b, verify.Options{})
		if !errors.Is(err, verify.ErrDifferences) || res.Repaired != 1 || len(res.Proven) > 0 {
			t.Fatalf("the sweep that repairs gave %+v, %v", res, err)
		}
		b.Sweep("acme")
		refusedBy(t, stopWrite(), "soak", "wait")

		time.Sleep(soak)
		b.Sweep("acme")
		time.Sleep(log.MaxProofAge + time.Second)
		wantError(t, stopWrite(), "more than a day ago")
		b.Sweep("acme")
		b.Must(stopWrite())
	})
}

func TestOverridingTheSoakStillNeedsACleanSweep(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Gates.FinalSoak = time.Minute }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 1, "acme")
		b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		move := cutover.Move{
			Tenants: acme, To: tenants.StopWrite, Confirm: "users", Overrides: []string{"soak"}, Reason: "a trial",
		}
		_, err := b.Driver().Advance(b.Ctx, move)
		refusedBy(t, err, "sweep", "verify")
		b.Sweep("acme")
		time.Sleep(2 * time.Minute)
		_, err = b.Driver().Advance(b.Ctx, move)
		b.Must(err)
		history, _ := b.Driver().History(b.Ctx)
		if used := history[len(history)-2].Overrides; !slices.Equal(used, move.Overrides) {
			t.Errorf("the log records the overrides %q", used)
		}
	})
}

func TestAResumedSweepDoesNotProveOverALaterDifference(t *testing.T) {
	for _, at := range []tenants.Stage{tenants.Verify, tenants.SwitchRead} {
		t.Run(string(at), func(t *testing.T) {
			eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				keys, app := b.Fill(3, 1, "acme"), b.App("app")
				b.Migrate(at, "acme")
				ctx, interrupt := context.WithCancel(b.Ctx)
				remove := b.Server.Intercept(func(c emulator.Call) emulator.Fault {
					if c.Table == testbed.Control && strings.Contains(textOf(c), `\"proven\"`) {
						interrupt()
						return emulator.Fault{Err: errDown}
					}
					return emulator.Fault{}
				})
				_, err := verify.Sweep(ctx, b.Config, verify.Options{Tenants: acme})
				wantError(t, err, "canceled")
				remove()
				b.Set(b.Table(testbed.Source), keys[1], "behind the proxy")
				if _, err := sweep(b, verify.Options{NoRepair: true}); !errors.Is(err, verify.ErrDifferences) {
					t.Fatalf("the check gave %v", err)
				}
				if res, _ := sweep(b, verify.Options{}); !res.Resumed || res.Repaired != 1 {
					t.Errorf("the resumed sweep gave %+v", res)
				}
				b.Migrate(tenants.StopWrite, "acme")
				wantSourcesRows(t, b, app)
			})
		})
	}
}

func TestEvidenceThatCannotBePublishedShutsTheGate(t *testing.T) {
	for _, closes := range []bool{false, true} {
		testbed.Run(t, testbed.Options{Layout: testbed.Reordered}, func(t *testing.T, b *testbed.Bed) {
			b.Fill(2, 1, "acme")
			b.App("other")
			app := b.App("app")
			b.Migrate(tenants.Verify, "acme")
			b.Sweep("acme")
			heal := b.Server.Intercept(func(c emulator.Call) emulator.Fault {
				if c.Table == testbed.Control && c.Caller == "app" && strings.Contains(textOf(c), "evidence/") {
					return emulator.Fault{Err: errDown}
				}
				return emulator.Fault{}
			})
			b.Dump(app, bigtable.PrefixRange("acme#"))
			if closes {
				wantError(t, app.Proxy.Close(b.Ctx), "stays registered")
			}
			refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "evidence", "")
			heal()
			time.Sleep(b.Config.Timing.Lease)
			if !closes {
				refusedBy(t, b.TryAdvance(tenants.SwitchRead, "acme"), "servable", "")
			}
		})
	}
}

func TestFinishHearsOfEveryWriteToAKeyThatDoesNotFit(t *testing.T) {
	for _, crashes := range []bool{false, true} {
		eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Migrate(tenants.StopWrite, "*")
			time.Sleep(time.Second)
			heal := cutOff(b, "app")
			var written atomic.Bool
			b.Server.Intercept(func(c emulator.Call) emulator.Fault {
				if c.Table == testbed.Control && strings.Contains(textOf(c), `\"close\"`) && !written.Swap(true) {
					b.Set(app, "settings", "acknowledged")
					if crashes {
						app.Crash()
					}
					heal()
				}
				return emulator.Fault{}
			})
			_, err := finish(b)
			for range 3 {
				if errors.Is(err, verify.ErrDifferences) {
					break
				}
				refusedBy(t, err, "members", "evict")
				time.Sleep(b.Config.Timing.Lease)
				for _, m := range statusOf(b).Members {
					if crashes {
						b.Must(b.TryEvict(m.ID))
					}
				}
				_, err = finish(b)
			}
			wantError(t, err, `wrote row "settings"`)
			if res, err := finish(b); !errors.Is(err, verify.ErrDifferences) || res.Audit.Unfit != 1 {
				t.Errorf("the next finish gave %+v, %v", res, err)
			}
			next := b.App("next")
			if got := b.Get(next, "settings"); got != "acknowledged" {
				t.Errorf("the row reads %q", got)
			}
			b.Delete(next, "settings")
			_, err = finish(b)
			b.Must(err)
		})
	}
}

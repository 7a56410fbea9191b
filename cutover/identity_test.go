package cutover_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAControlTableThatIsOldOrLostIsNoticedAndRebuilt(t *testing.T) {
	for name, backUp := range map[string]func(*testbed.Bed) (damage func()){
		"restored": func(b *testbed.Bed) func() { return b.Backup(testbed.Control) },
		"lost": func(b *testbed.Bed) func() {
			return func() {
				b.DeleteTable(testbed.Control)
				b.Must(b.Admin.DeleteTable(b.Ctx, testbed.Journal))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := testbed.Options{Configure: func(c *config.Config) { c.Timing.MaxStale = 4 * time.Minute }}
			eachLayout(t, opts, func(t *testing.T, b *testbed.Bed) {
				b.Fill(1, 1, "acme", "beta", "gone", "other")
				running := b.App("running")
				b.Migrate(tenants.SwitchRead, "beta")
				damage := backUp(b)
				b.Rollback(tenants.Pending, "beta")
				_, err := b.Driver().Skip(b.Ctx, cutover.Mark{Tenants: []string{"gone"}, Confirm: "users"})
				b.Must(err)
				b.Migrate(tenants.StopWrite, "*")
				load := testbed.StartWorkload(1, []string{"acme#w#p", "beta#w#p"}, time.Second, running)
				b.Set(running, key, "only in the target")
				b.Set(running, "beta#u#p", "only in the source")
				damage()

				if open(b, b.As("new")) == nil {
					t.Fatal("a new proxy starts")
				}
				if _, err := backfill.Clear(b.Ctx, b.Config, backfill.Options{Tenants: acme}); err == nil {
					t.Error("a tenant that the old log takes for pending is cleared")
				}
				if !strings.Contains(mustInit(b, ""), "rebuild") || mustInit(b, "") != "" {
					t.Error("init does not rebuild just once")
				}
				time.Sleep(time.Second)
				state := b.State()
				if state.Rung("acme") != tenants.RungStopWrite || state.Rung("beta") != tenants.RungPending ||
					!state.Of("gone").Skipped {
					t.Errorf("acme is at %+v, beta at %+v", state.Of("acme"), state.Of("beta"))
				}
				fresh := b.App("new")
				if b.Get(fresh, key) != "only in the target" || b.Get(fresh, "beta#u#p") != "only in the source" {
					t.Errorf("the table reads %s", all(b, fresh))
				}
				b.Advance(tenants.Replicate, "beta")
				b.Backfill("beta")
				refusedBy(t, b.TryAdvance(tenants.Verify, "beta"), "members", "wait")
				time.Sleep(5 * time.Minute)
				b.Migrate(tenants.StopWrite, "beta")
				b.Migrate(tenants.Finished, "*")
				b.Must(errors.Join(load.Stop()...))
				b.Must(load.Check(fresh))
			})
		})
	}
}

func TestARollbackThatTheTargetMissedIsStillNoticed(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		restore := b.Backup(testbed.Control)
		heal := b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Err: errDown})
		b.Rollback(tenants.Pending, "acme")
		b.Must(open(b, b.As("vouched for")))
		heal()
		time.Sleep(time.Minute)
		b.Must(app.Proxy.Close(b.Ctx))
		restore()
		wantError(t, open(b, b.As("new")), "migratectl init")
	})
}

func TestNoProxyStartsOnALogThatNothingConfirms(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.App("running")
		restore := b.Backup(testbed.Control)
		b.Migrate(tenants.StopWrite, "acme")
		restore()
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Err: errDown})
		time.Sleep(b.Config.Timing.Lease / 2)
		wantError(t, open(b, b.As("new")), "neither the target nor another member")
	})
}

func TestAProxyThatWasCutOffDoesNotTakeUpAnOldLog(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		app, away := b.App("app"), b.App("away")
		b.Migrate(tenants.SwitchRead, "acme")
		restore, heal := b.Backup(testbed.Control), cutOff(b, "away")
		b.Migrate(tenants.StopWrite, "acme")
		b.Set(app, key, "first")
		restore()
		heal()
		time.Sleep(time.Minute)
		b.Set(away, key, "second")
		if got := b.Get(b.Table(testbed.Source), key); got != "" || b.Get(app, key) != "second" {
			t.Errorf("the source has %q", got)
		}
		_, err := cutover.Open(b.Ctx, b.Config)
		wantError(t, err, "out of date")
	})
}

func TestAnOldControlTableCannotUndoAFinish(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		restore := b.Backup(testbed.Control)
		b.Migrate(tenants.Finished, "*")
		b.Set(app, key, "only in the target")
		restore()
		if open(b, b.As("new")) == nil {
			t.Error("a new proxy starts")
		}
		if _, err := cutover.Init(b.Ctx, b.Config); err != nil {
			refusedBy(t, err, "pairing", "finished: true")
		} else if got := b.Get(b.App("new"), key); got != "only in the target" {
			t.Errorf("after the rebuild the row reads %q", got)
		}
	})
}

func second(b *testbed.Bed, source, target string) config.Config {
	cfg := b.Config
	cfg.Name, cfg.Control, cfg.Layout = "to_"+target, config.Table{}, testbed.Copy
	cfg.Source.Table, cfg.Target.Table = source, target
	return cfg
}

func TestASourceIsMigratedOnlyOnce(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		for _, stage := range []tenants.Stage{tenants.Pending, tenants.StopWrite, tenants.Finished} {
			b.Migrate(stage, "*")
			before, _ := b.Admin.Tables(b.Ctx)
			_, err := cutover.Init(b.Ctx, second(b, testbed.Source, "users_v3"))
			refusedBy(t, err, "claim", "")
			wantError(t, err, "tables/"+testbed.Target)
			if after, _ := b.Admin.Tables(b.Ctx); len(after) != len(before) {
				t.Errorf("the refused init left the tables %v", after)
			}
		}
		b.DeleteTable(testbed.Control)
		if c := finding(b, second(b, testbed.Source, "users_v3"), "claim"); c.Status != status.CheckFailed {
			t.Errorf("doctor found %+v", c)
		}
	})
}

func TestAClaimFollowsTheData(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		initialise := func(source, target string) error {
			_, err := cutover.Init(b.Ctx, second(b, source, target))
			return err
		}
		b.App("app")
		b.Migrate(tenants.Finished, "*")
		b.Must(initialise(testbed.Target, "users_v3"))
		b.Must(b.Admin.DeleteTable(b.Ctx, testbed.Target))
		wantError(t, initialise(testbed.Source, "users_v4"), "tables/users_v3")
		b.Must(b.Admin.DeleteTable(b.Ctx, "users_v3")) // as when a migration is abandoned
		b.Must(initialise(testbed.Source, "users_v4"))
	})
}

func TestAFinishedCopyWithNewKeysCanBeMigratedAgain(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Salted}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(3, 2, "acme")
		b.App("app")
		b.Migrate(tenants.Finished, "*")
		next := &testbed.Bed{T: t, Ctx: b.Ctx, Stand: b.Stand}
		next.Config = second(b, testbed.Target, "users_v3")
		next.Config.Key = "{salt}#{tenant}#{user}#{period}"
		mustInit(next, "")
		app := next.App("next")
		next.Migrate(tenants.Finished, "*")
		if got := b.Dump(app, bigtable.InfiniteRange("")); len(got) != 6 {
			t.Errorf("the table reads %q", got)
		}
	})
}

func TestATranslatorWithEditedKeysDoesNotStart(t *testing.T) {
	edits := []string{
		"{hash(user)%8}#{tenant}#{user}#{period}", "{hash(user)%2}#{tenant}#{user}#{period}",
		"{hash(period)%4}#{tenant}#{user}#{period}",
	}
	for _, marked := range []bool{true, false} {
		testbed.Run(t, testbed.Options{Layout: testbed.Salted}, func(t *testing.T, b *testbed.Bed) {
			b.Fill(40, 2, "acme")
			b.App("app")
			b.Migrate(tenants.Finished, "*")
			onlyMeta := bigtable.RowFilter(bigtable.FamilyFilter("_btm"))
			if rows := b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange(""), onlyMeta); len(rows) != 1 {
				t.Errorf("the meta family holds %q", rows)
			}
			edits := edits
			if marked {
				edits = append(edits, "", "{hash(user)%4}#{tenant}#{period}#{user}")
			} else { // as the first release left it
				b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Target, "_btm"))
			}
			for _, edit := range edits {
				cfg := translator(b)
				cfg.Layout.Key = edit
				if err := open(b, cfg); !errors.Is(err, config.ErrInvalid) {
					t.Errorf("marked %v, with the key %q: %v", marked, edit, err)
				}
			}
			b.Must(open(b, translator(b)))
		})
	}
}

func TestASkippedTenantIsRefusedAfterFinish(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(1, 1, "acme", "back", "gone")
		app := b.App("app")
		mark := cutover.Mark{Tenants: []string{"back", "gone"}, Confirm: "users"}
		_, err := b.Driver().Skip(b.Ctx, mark)
		b.Must(err)
		b.Migrate(tenants.StopWrite, "*")
		res, err := b.Driver().Finish(b.Ctx, cutover.FinishOptions{DryRun: true})
		if err != nil || !slices.Equal(res.Skipped, mark.Tenants) {
			t.Errorf("a dry run lists %q (%v)", res.Skipped, err)
		}
		_, err = b.Driver().Unskip(b.Ctx, cutover.Mark{Tenants: []string{"back"}})
		b.Must(err)
		_, err = finish(b)
		refusedBy(t, err, "stage", "back")
		b.Migrate(tenants.Finished, "back")
		_, err = b.Driver().Unskip(b.Ctx, mark)
		refusedBy(t, err, "closed", "")

		for _, table := range []testbed.Table{app, b.AppWith(translator(b))} {
			_, err := table.ReadRow(b.Ctx, keys[2])
			wantError(t, err, "tenant gone was skipped")
			wantError(t, table.ReadRows(b.Ctx, bigtable.PrefixRange("gone#"), func(bigtable.Row) bool { return true }),
				"skipped")
			wantError(t, table.Apply(b.Ctx, keys[2], testbed.SetValue("v")), "skipped")
			errs, _ := table.ApplyBulk(b.Ctx, keys[1:], []*bigtable.Mutation{testbed.SetValue("v"), testbed.SetValue("v")})
			if len(errs) != 2 || errs[0] != nil || errs[1] == nil || len(b.Dump(table, bigtable.InfiniteRange(""))) != 2 {
				t.Errorf("a bulk write gave %v, and the table reads %s", errs, all(b, table))
			}
		}
	})
}

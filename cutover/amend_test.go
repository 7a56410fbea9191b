package cutover_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

const rightKey = "{tenant}#{user}#{period}"

// wrongKey takes users for tenants.
var wrongKey = testbed.Options{Configure: func(c *config.Config) { c.Key = "{user}#{tenant}#{period}" }}

// brisk keeps the waits of an amendment or an abort short, and with them the polls that a test pays for.
func brisk(opts testbed.Options) testbed.Options {
	configure := opts.Configure
	opts.Configure = func(c *config.Config) {
		c.Timing = config.Timing{
			Poll: time.Second, Lease: 5 * time.Second, WriteTimeout: 2 * time.Second, Grace: time.Second,
			MaxStale: 3 * time.Minute,
		}
		if configure != nil {
			configure(c)
		}
	}
	return opts
}

func toPack(c *config.Config) {
	c.Key = rightKey
	c.Layout = testbed.Pack
}

func tryInit(b *testbed.Bed, confirm string) error {
	_, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{Confirm: confirm})
	return err
}

func wantWords(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func wantOnlyTheMarker(t *testing.T, b *testbed.Bed) {
	t.Helper()
	if rows := b.Dump(b.Table(b.Config.Target.Table), bigtable.InfiniteRange("")); len(rows) != 1 {
		t.Errorf("the target holds %q", rows)
	}
}

func TestAWrongKeyIsAmendedAfterABackfill(t *testing.T) {
	testbed.Run(t, brisk(wrongKey), func(t *testing.T, old *testbed.Bed) {
		old.Fill(3, 2, "acme", "beta")
		stale := old.App("stale")
		load := testbed.StartWorkload(1, []string{"acme#w#p", "beta#w#p"}, time.Second, stale)
		_, err := catalog.Discover(old.Ctx, old.Config, catalog.DiscoverOptions{})
		old.Must(err)
		old.Advance(tenants.Replicate, "*")
		old.Backfill("*")

		b := old.Edited(toPack)
		wantError(t, open(b, b.As("early")), "if the change is meant, run `migratectl init`")
		planned, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{DryRun: true})
		b.Must(err)
		err = tryInit(b, "")
		refusedBy(t, err, "confirm", "--confirm users")
		wantError(t, err, "void the backfill of *")
		if !old.State().Of("*").Backfilled {
			t.Fatal("the backfill was voided unasked")
		}
		done := mustInit(b, "users")
		if done != strings.Join(planned, "\n") || mustInit(b, "") != "" {
			t.Errorf("planned %q, and did %q", planned, done)
		}
		wantWords(t, done, "the key from {user}#{tenant}#{period} to "+rightKey, "the layout from copy to pack",
			"void the backfill of *", "return * to pending")

		restarted := old.App("restarted")
		b.Advance(tenants.Replicate, "*")
		wantOnlyTheMarker(t, b)
		jobs, err := job.List(b.Ctx, b.Control())
		b.Must(err)
		if list, _ := catalog.Stored(b.Ctx, b.Config); len(jobs) > 0 || len(list.Tenants) > 0 {
			t.Errorf("left behind: the jobs %+v and the tenants %+v", jobs, list)
		}
		wantError(t, old.TryAdvance(tenants.Verify, "*"), "from before an amendment")
		b.Backfill("*")
		fresh := b.App("fresh")
		b.Must(errors.Join(load.Stop()...))
		for _, app := range []*testbed.App{stale, restarted} {
			refusedBy(t, b.TryAdvance(tenants.Verify, "*"), "members", "outdated")
			b.Set(app, key, "through a proxy with the old file")
			wantSourcesRows(t, b, app)
			b.Must(app.Proxy.Close(b.Ctx))
		}
		b.Migrate(tenants.Verify, "*")
		wantError(t, open(old, old.As("late")), "from before an amendment")
		b.Migrate(tenants.Finished, "*")
		b.Must(load.Check(fresh))
		wantSourcesRows(t, b, fresh)
	})
}

func TestAnAmendedMigrationIsLikeOneBegunWithThatFile(t *testing.T) {
	for name, edit := range map[string]func(*config.Config){
		"layout":     func(c *config.Config) { c.Layout = testbed.Salted },
		"exclusions": func(c *config.Config) { c.Exclude.Families = []string{"e"} },
		"target":     func(c *config.Config) { c.Target.Table = "users_v3" },
		"version":    func(c *config.Config) { c.Layout.Options = map[string]string{"version": "2"} },
	} {
		t.Run(name, func(t *testing.T) {
			var want string
			first := testbed.Pack
			first.Options = map[string]string{"version": "1"}
			describe := func(b *testbed.Bed) string {
				ids, err := b.Admin.Tables(b.Ctx)
				b.Must(err)
				return fmt.Sprint(ids, policies(b, b.Config.Target.Table), all(b, b.Table("btmigrate_claims")))
			}
			testbed.Run(t, testbed.Options{Layout: first, Configure: edit}, func(_ *testing.T, b *testbed.Bed) {
				want = describe(b)
			})
			testbed.Run(t, brisk(testbed.Options{Layout: first}), func(t *testing.T, old *testbed.Bed) {
				old.Fill(2, 2, "acme", "beta")
				old.Advance(tenants.Replicate, "acme")
				old.Backfill("acme")
				b := old.Edited(edit)
				wantWords(t, finding(b, b.Config, "tables").Detail, "init has yet to change the ", name)
				mustInit(b, "users")
				if got := describe(b); got != want {
					t.Errorf("the instance has\n%s\nwant\n%s", got, want)
				}
				wantOnlyTheMarker(t, b)
				if s := b.State(); s.Rung("acme") != tenants.RungReplicate || s.Rung("beta") != tenants.RungPending {
					t.Errorf("acme is at %+v, beta at %+v", s.Of("acme"), s.Of("beta"))
				}
				refusedBy(t, b.TryAdvance(tenants.Verify, "acme"), "backfill", "")
				if res := b.Backfill("acme"); res.Resumed || res.Rows != 4 {
					t.Errorf("the second backfill gave %+v", res)
				}
				app := b.App("app")
				b.Migrate(tenants.SwitchRead, "acme")
				wantSourcesRows(t, b, app)
			})
		})
	}
}

func TestInitRefusesAnAmendmentThatCannotEnd(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		b.CreateTable("orders", map[string]bigtable.Family{"d": {}})
		b.Set(b.Table("orders"), "row", "v")
		app := b.App("app")
		b.Advance(tenants.Replicate, "*")
		b.Backfill("*")
		for cause, edit := range map[string]func(*config.Config){
			"already holds rows": func(c *config.Config) { c.Target.Table = "orders" },
			"does not have":      func(c *config.Config) { c.Exclude.Families = []string{"typo"} },
			"source is":          func(c *config.Config) { c.Source.Table = "orders" },
		} {
			wantError(t, tryInit(b.Edited(edit), "users"), cause)
		}
		packed := b.Edited(toPack)
		b.Migrate(tenants.Verify, "*")
		refusedBy(t, tryInit(packed, "users"), "stage", "rollback '*' --to replicate")
		for _, stage := range []tenants.Stage{tenants.StopWrite, tenants.Finished} {
			b.Migrate(stage, "*")
			refusedBy(t, tryInit(packed, "users"), "stage", "finish this migration")
		}
		refusedBy(t, tryInit(b.Edited(func(c *config.Config) { c.Timing.Lease *= 2 }), ""), "closed", "put the timings back")
		if b.State().StopSeq != 0 || b.Get(b.Table("orders"), "row") != "v" {
			t.Error("a refused init changed something")
		}
		wantSourcesRows(t, b, app)
	})
}

func TestAStaleFileDoesNotUndoAnAmendmentUnasked(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, old *testbed.Bed) {
		old.Fill(2, 2, "acme")
		app := old.App("app")
		b := old.Edited(toPack)
		mustInit(b, "") // nothing is lost yet
		b.Advance(tenants.Replicate, "acme")
		b.Backfill("acme")
		err := tryInit(old, "")
		refusedBy(t, err, "confirm", "the right file")
		wantError(t, err, "from before an earlier amendment")

		mustInit(old, "users")
		old.Migrate(tenants.StopWrite, "acme") // the proxy that never changed is current again
		wantSourcesRows(t, old, app)
	})
}

func TestHoldsAndSkipsWhenTheKeyChanges(t *testing.T) {
	for newKey, want := range map[string]string{
		"{tenant}#{rest}":   "a:b held; held held; skipped skipped; ",
		"{tenant}:{rest}":   "held held; skipped held; ",
		"{group}#{tenant}#": "a:b held; held held; skipped held; ",
		"{all}":             "",
	} {
		testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, old *testbed.Bed) {
			old.Fill(1, 1, "a:b", "held", "skipped")
			_, err := old.Driver().Hold(old.Ctx, cutover.Mark{Tenants: []string{"a:b", "held"}})
			old.Must(err)
			_, err = old.Driver().Skip(old.Ctx, cutover.Mark{Tenants: []string{"skipped"}, Confirm: "users"})
			old.Must(err)
			b := old.Edited(func(c *config.Config) {
				c.Key = newKey
				c.Layout = testbed.Copy
			})
			if !strings.HasPrefix(want, "a:b") {
				wantError(t, tryInit(b, ""), "forget the holds and skips of a:b")
			}
			mustInit(b, "users")
			got := ""
			for _, name := range b.State().Named() {
				s := b.State().Of(name)
				got += name + " " + map[[2]bool]string{{true}: "held", {false, true}: "skipped"}[[2]bool{s.Held, s.Skipped}] + "; "
			}
			if got != want {
				t.Errorf("under %s the log has %q, want %q", newKey, got, want)
			}
		})
	}
}

func TestAnAmendmentStopsAJobWithTheOldFile(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, old *testbed.Bed) {
		old.Fill(300, 1, "acme")
		old.Advance(tenants.Replicate, "acme")
		ended := make(chan error)
		go func() {
			opts := backfill.Options{Tenants: acme, Rate: backfill.Rate{Rows: 5}}
			_, err := backfill.Run(old.Ctx, old.As("worker"), opts)
			ended <- err
		}()
		time.Sleep(10 * time.Second)
		b := old.Edited(toPack)
		mustInit(b, "users")
		wantError(t, <-ended, "from before an amendment")
		wantOnlyTheMarker(t, b)
		refusedBy(t, b.TryAdvance(tenants.Verify, "acme"), "backfill", "")
	})
}

func TestAnAmendmentWaitsForAProxyThatIsCutOff(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{}), func(t *testing.T, old *testbed.Bed) {
		old.Fill(1, 1, "acme")
		away := old.App("away")
		old.Advance(tenants.Replicate, "acme")
		load := testbed.StartWorkload(1, []string{key}, time.Second, away)
		heal := cutOff(old, "away")
		b := old.Edited(toPack)
		refusedBy(t, tryInit(b, "users"), "members", "members evict")
		b.Must(open(b, b.As("new file")))
		b.Must(open(old, old.As("old file")))
		wantError(t, b.TryAdvance(tenants.Replicate, "acme"), "an amendment has begun")
		wantWarning(t, b, "an amendment has begun")

		heal()
		mustInit(b, "")
		time.Sleep(10 * time.Second)
		wantOnlyTheMarker(t, b)
		b.Must(errors.Join(load.Stop()...))
		b.Must(load.Check(away))
	})
}

func TestAnOldControlTableClearsNoTarget(t *testing.T) {
	for _, until := range []tenants.Stage{tenants.StopWrite, tenants.Finished} {
		testbed.Run(t, brisk(testbed.Options{Layout: testbed.Pack}), func(t *testing.T, old *testbed.Bed) {
			old.Fill(1, 1, "acme")
			away := old.App("away")
			heal := cutOff(old, "away")
			b := old.Edited(func(c *config.Config) { c.Layout = testbed.Copy })
			refusedBy(t, tryInit(b, "users"), "members", "")
			heal()
			b.Must(away.Proxy.Close(b.Ctx))
			restore := b.Backup(testbed.Control) // of an amendment that has yet to clear the target
			mustInit(b, "")
			app := b.App("app")
			b.Migrate(until, "*")
			b.Set(app, key, "only in the target")
			b.Must(app.Proxy.Close(b.Ctx))
			restore()

			if _, err := dualwrite.Open(b.Ctx, b.Config); err == nil {
				t.Errorf("at %s a proxy starts", until)
			}
			_ = tryInit(b, "users") // it rebuilds the log, or refuses
			_, _ = abort(b)
			if got := b.Get(b.Table(testbed.Target), key); got != "only in the target" {
				t.Errorf("at %s the row reads %q", until, got)
			}
		})
	}
}

func TestDoctorNoticesATemplateThatIsProbablyWrong(t *testing.T) {
	hashed := func(tenantOf func(i int) int) func(int) string {
		return func(i int) string { return fmt.Sprintf("%08x#t%d#u", uint32(i)*2654435761, tenantOf(i)) }
	}
	leading := func(i int) string { return fmt.Sprintf("t%d#u%d", i/50, i) }
	for _, test := range []struct {
		template string
		rows     int
		key      func(int) string
		warning  string
	}{
		{"{tenant}#{user}", 200, leading, ""},
		{"{all}", 200, leading, ""},
		{"{tenant}", 5, leading, ""},
		{"{tenant}", 200, leading, "a tenant of its own"},
		{"{group}#{tenant}", 200, leading, "a tenant of its own"},
		{"t1#{tenant}", 200, leading, "fits only 50 of 200"},
		{"{hash}#{tenant}#{user}", 4500, hashed(func(i int) int { return i % 4200 }), ""},
		{"{hash}#{tenant}#{user}", 4500, hashed(func(i int) int { return i }), "a tenant of its own"},
	} {
		opts := testbed.Options{NoInit: true, Configure: func(c *config.Config) { c.Key = test.template }}
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			keys := make([]string, test.rows)
			muts := make([]*bigtable.Mutation, test.rows)
			for i := range keys {
				keys[i] = test.key(i)
				muts[i] = testbed.SetValue("v")
			}
			_, err := b.Table(testbed.Source).ApplyBulk(b.Ctx, keys, muts)
			b.Must(err)
			c := finding(b, b.Config, "template")
			if (c.Status == status.CheckOK) != (test.warning == "") || !strings.Contains(c.Detail, test.warning) {
				t.Errorf("of %s doctor found %+v, want %q", test.template, c, test.warning)
			}
		})
	}
}

func TestInitRecordsAnotherAppProfile(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, old *testbed.Bed) {
		b := old.Edited(func(c *config.Config) { c.Target.AppProfile = "default" })
		wantWords(t, mustInit(b, ""), "record the configuration's app profiles")
		if again := mustInit(b, ""); again != "" || b.State().FailoverSeq != 0 {
			t.Errorf("then it did %q, and the log is at %+v", again, b.State())
		}
	})
}

func TestAnAmendmentRemovesARowKeySchemaThatNoLongerFits(t *testing.T) {
	schema := bigtable.StructType{
		Fields: []bigtable.StructField{{
			FieldName: "all", FieldType: bigtable.BytesType{Encoding: bigtable.RawBytesEncoding{}},
		}},
		Encoding: bigtable.StructDelimitedBytesEncoding{Delimiter: []byte("#")},
	}
	prepare := func(b *testbed.Bed) { b.Must(b.Admin.UpdateTableWithRowKeySchema(b.Ctx, testbed.Source, schema)) }
	testbed.Run(t, brisk(testbed.Options{Prepare: prepare}), func(t *testing.T, b *testbed.Bed) {
		hasSchema := func() bool {
			info, err := b.Admin.TableInfo(b.Ctx, testbed.Target)
			b.Must(err)
			return info.RowKeySchema != nil
		}
		had := hasSchema()
		mustInit(b.Edited(toPack), "")
		if !had || hasSchema() {
			t.Errorf("the target had a row key schema: %v; and has one: %v", had, hasSchema())
		}
	})
}

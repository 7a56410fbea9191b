package cutover_test

import (
	"maps"
	"math"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// matches reports what a conditional write finds of a predicate.
func matches(b *testbed.Bed, table testbed.Table, predicate bigtable.Filter) (matched bool) {
	b.T.Helper()
	nothing := bigtable.NewMutation()
	nothing.DeleteCellsInColumn("d", "absent")
	b.Must(table.Apply(b.Ctx, key, bigtable.NewCondMutation(predicate, nothing, nothing),
		bigtable.GetCondMutationResult(&matched)))
	return matched
}

func TestADeletedVersionDoesNotComeBack(t *testing.T) {
	layouts := maps.Clone(testbed.Ordered)
	layouts["reordered"] = testbed.Reordered
	for name, layout := range layouts {
		for _, rule := range []bigtable.GCPolicy{bigtable.MaxVersionsPolicy(1), bigtable.MaxAgePolicy(time.Hour)} {
			opts := withRule(rule)
			opts.Layout = layout
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				app := b.App("app")
				b.Must(set(b, app, key, "d", 1000, "secret"))
				b.Must(set(b, app, key+"2", "d", 1000, "secret"))
				b.Advance(tenants.Replicate, "acme")
				b.Backfill("acme")
				b.Rollback(tenants.Pending, "acme")
				b.Delete(app, key)
				b.Delete(app, key+"2")
				b.Must(set(b, app, key, "d", in(0), "new"))
				b.Migrate(tenants.StopWrite, "acme")
				if got := b.Dump(app, bigtable.RowList{key, key + "2"}); len(got) != 1 || strings.Contains(got[0], "secret") {
					t.Errorf("%s, %v: the rows read %q", name, rule, got)
				}
			})
		}
	}
}

func TestUnderPackACellThatHasExpiredIsGoneForEveryRequest(t *testing.T) {
	opts := withRule(bigtable.UnionPolicy(bigtable.MaxAgePolicy(time.Minute), bigtable.MaxVersionsPolicy(1)))
	opts.Layout = testbed.Pack
	for _, rung := range []tenants.Rung{tenants.RungSwitchRead, tenants.RungHandover, tenants.RungStopWrite} {
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Migrate(tenants.SwitchRead, "acme")
			b.Force(rung, "acme")
			b.Must(set(b, app, key, "d", in(-time.Second), "older"))
			b.Must(set(b, app, key, "d", in(0), "lock"))
			increment(b, app, key+"n", 100)
			if matches(b, app, bigtable.ValueFilter("older")) || !matches(b, app, bigtable.ValueFilter("lock")) ||
				increment(b, app, key+"n", 1) != 101 {
				t.Errorf("rung %d: requests do not see just the newest version", rung)
			}
			time.Sleep(2 * time.Minute)
			if got := all(b, app); got != "" || matches(b, app, bigtable.FamilyFilter("d")) {
				t.Errorf("rung %d: a predicate sees what has expired, and reads give %q", rung, got)
			}
			if n := increment(b, app, key+"n", 7); n != 7 {
				t.Errorf("rung %d: a counter that reads as absent increments to %d", rung, n)
			}
			if rung != tenants.RungSwitchRead {
				return
			}
			time.Sleep(time.Second)
			hold := b.Server.Hold(emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow"})
			defer hold.Release()
			b.Must(set(b, app, key, "e", 1000, "another family"))
			if got := all(b, app); b.Get(app, key) != "" || strings.Contains(got, "lock") {
				t.Errorf("while the row is dirty it reads %s", got)
			}
		})
	}
}

func TestCellsStampedInTheFutureAreNoBypass(t *testing.T) {
	rules := map[string]bigtable.GCPolicy{"as their expiry": bigtable.MaxAgePolicy(time.Second), "and kept": nil}
	for name, rule := range rules {
		for _, at := range []tenants.Stage{tenants.Pending, tenants.SwitchRead} {
			t.Run(name+" at "+string(at), func(t *testing.T) {
				eachLayout(t, withRule(rule), func(t *testing.T, b *testbed.Bed) {
					app := b.App("app")
					b.Migrate(at, "*")
					b.Must(set(b, app, key, "d", in(4*time.Minute), "early"))
					b.Migrate(tenants.StopWrite, "*")
					b.Delete(app, key)
					b.Must(set(b, app, key, "e", 1000, "anew"))
					time.Sleep(5 * time.Minute)
					dryRun := cutover.FinishOptions{DryRun: true}
					if res, err := b.Driver().Finish(b.Ctx, dryRun); err != nil {
						t.Errorf("nobody bypassed the proxy: %v, %v", res.Audit.Changed, err)
					}
					b.Must(set(b, b.Table(testbed.Source), key, "e", in(0), "behind the proxy"))
					if res, _ := b.Driver().Finish(b.Ctx, dryRun); len(res.Audit.Changed) != 1 {
						t.Errorf("a real bypass gave %+v", res.Audit)
					}
				})
			})
		}
	}
}

func TestServerTimeLeavesCellsInTheFutureAlone(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		for _, table := range []testbed.Table{app, b.Table(testbed.Source)} {
			b.Must(set(b, table, key, "d", bigtable.Timestamp(math.MaxInt64).TruncateToMilliseconds(), "last"))
			b.Must(set(b, table, key, "d", in(time.Hour), "later"))
			b.Must(set(b, table, key, "d", bigtable.ServerTime, "now"))
		}
		wantSourcesRows(t, b, app)
	})
}

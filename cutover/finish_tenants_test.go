package cutover_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

func TestAFinishedTenantServesBesideTheOthers(t *testing.T) {
	for name, layout := range map[string]config.Layout{
		"copy": testbed.Ordered["copy"], "salted": testbed.Ordered["salted"], "pack": testbed.Pack, "v1": testbed.PackV1,
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				keys := b.Fill(2, 1, "acme", "beta", "cato")
				app := b.App("app")
				b.Migrate(tenants.StopWrite, "acme", "beta")
				b.Set(app, keys[0], "sealed")
				b.FinishTenants("acme")

				muts := slices.Repeat([]*bigtable.Mutation{testbed.SetValue("new")}, len(keys))
				if errs, err := app.ApplyBulk(b.Ctx, keys, muts); errs != nil || err != nil {
					t.Fatal(errs, err)
				}
				b.Delete(app, keys[0])
				matched := true
				b.Must(app.Apply(b.Ctx, keys[0], bigtable.NewCondMutation(nil, testbed.SetValue("back"), nil),
					bigtable.GetCondMutationResult(&matched)))
				if matched {
					t.Error("a predicate sees something in a deleted row")
				}
				var want []string
				for _, key := range keys[1:] {
					want = append(want, fmt.Sprintf(`%q "d:c"@1000="new"`, key))
				}
				expect := func(when string) {
					one := bigtable.RowFilter(bigtable.CellsPerRowLimitFilter(1))
					if got := b.Dump(app, bigtable.InfiniteRange(""), one); !slices.Equal(got, want) {
						t.Errorf("%s, the table holds %q", when, got)
					}
					if got := b.Dump(app, bigtable.PrefixRange("acme#"), bigtable.LimitRows(1)); !slices.Equal(got, want[:1]) {
						t.Errorf("%s, the first row is %q", when, got)
					}
				}
				expect("at mixed rungs")
				b.Sweep("acme", "beta")
				b.Migrate(tenants.Finished, tenants.Everyone)
				expect("after the last finish")
			})
		})
	}
}

func TestAKilledFinishOfATenantGoesOn(t *testing.T) {
	kinds := []log.Kind{log.KindCloseTenants, log.KindCommitTenants}
	for n := range 2 * len(kinds) {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			b.Fill(1, 1, "acme")
			b.App("app")
			b.Migrate(tenants.StopWrite, tenants.Everyone)
			for _, kind := range kinds[:1+n%2] {
				b.Append(log.Entry{Kind: kind, Protocol: log.Protocol3, Tenants: []string{"acme"}, Began: time.Now()})
			}
			if n < len(kinds) {
				b.FinishTenants("acme")
			} else {
				b.Migrate(tenants.Finished, tenants.Everyone)
			}
			if s := b.State().Of("acme"); s.Rung != tenants.RungFinished || !s.Committed {
				t.Errorf("it stands at %+v", s)
			}
		})
	}
}

func TestStraysOfAFinishedTenantAreServedUntilTheEnd(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme", "beta")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, tenants.Everyone)
		b.Set(b.Table(testbed.Source), "acme#settings", "behind the proxy")
		b.Set(app, "nobody's", "unfit")
		b.FinishTenants("beta")
		names := []string{"acme"}
		res, err := b.Driver().FinishTenants(b.Ctx, names, cutover.FinishOptions{})
		if !errors.Is(err, verify.ErrDifferences) || res.Audit.Unfit != 1 {
			t.Fatalf("it found %+v, with %v", res.Audit, err)
		}
		res, err = b.Driver().FinishTenants(b.Ctx, names, cutover.FinishOptions{AcceptChanges: true, Reason: "later"})
		if err != nil || !slices.Equal(res.WithStrays, names) {
			t.Fatalf("it gave %+v and %v", res, err)
		}
		b.Set(app, "acme#more", "still taken")
		if rows := b.Dump(app, bigtable.PrefixRange("acme#")); len(rows) != 3 {
			t.Errorf("a scan gives %q", rows)
		}
		if all, err := b.Driver().Finish(b.Ctx, cutover.FinishOptions{}); err == nil || all.Audit.Unfit != 3 {
			t.Errorf("the last finish found %+v, with %v", all.Audit, err)
		}
	})
}

func TestTheLastFinishDoesNotReadFinishedTenants(t *testing.T) {
	for template, lead := range map[string]func(user int) string{
		"{tenant}#{user}":          func(int) string { return "" },
		"{region}#{tenant}#{user}": func(user int) string { return fmt.Sprint("r", user%2, "#") },
	} {
		opts := testbed.Options{Configure: func(cfg *config.Config) { cfg.Key = template }}
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			const large = 400
			source := b.Table(testbed.Source)
			for tenant, users := range map[string]int{"acme": 4, "large": large, "zulu": 4} {
				for user := range users {
					b.Set(source, fmt.Sprint(lead(user), tenant, "#u", user), "old")
				}
			}
			b.App("app")
			b.Migrate(tenants.StopWrite, tenants.Everyone)
			b.FinishTenants("large")
			for _, unfit := range []string{"a", lead(0) + "larg", lead(0) + "large", "zz"} {
				b.Set(source, unfit+"$", "unfit")
			}
			res, _ := b.Driver().Finish(context.Background(), cutover.FinishOptions{DryRun: true})
			if audit := res.Audit; audit.Rows != 8 || audit.Unfit != 4 || audit.Scanned > large/4 {
				t.Errorf("under %s the audit counted %+v", template, audit.Counts)
			}
		})
	}
}

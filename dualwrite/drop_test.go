package dualwrite_test

import (
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

//nolint:staticcheck // It is what applications use.
func adminOf(b *testbed.Bed, app *testbed.App) *bigtable.AdminClient {
	admin, err := app.Proxy.AdminClient(b.Ctx)
	b.Must(err)
	return admin
}

// wantRows fails unless just those of all are there that start with none of the dropped prefixes. It asks by key,
// which any layout can serve.
func wantRows(b *testbed.Bed, table testbed.Table, all []string, dropped ...string) {
	b.T.Helper()
	want := slices.DeleteFunc(slices.Sorted(slices.Values(all)), func(key string) bool {
		return slices.ContainsFunc(dropped, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	var got []string
	b.Must(table.ReadRows(b.Ctx, bigtable.RowList(all), func(r bigtable.Row) bool {
		got = append(got, r.Key())
		return true
	}))
	if !slices.Equal(got, want) {
		b.T.Fatalf("after dropping %q the table has\n%q, want\n%q", dropped, got, want)
	}
}

func everyKindOfTarget() map[string]testbed.Options {
	return map[string]testbed.Options{
		"copy":      {},
		"renamed":   {Configure: func(c *config.Config) { c.Rename.Families = map[string]string{"d": "profile"} }},
		"salted":    {Layout: testbed.Salted},
		"reordered": {Layout: testbed.Reordered},
		"pack":      {Layout: testbed.Pack},
		"pack v1":   {Layout: testbed.PackV1},
		"shapes": {Configure: func(c *config.Config) {
			packed := config.Layout{Kind: "pack", Key: "{tenant}#u0000#"}
			c.Shapes = []config.Shape{{Key: "{tenant}#u0000#{period}", Layout: packed}, {Key: c.Key}}
			c.Key = ""
		}},
	}
}

func everyLayout(t *testing.T, test func(*testing.T, *testbed.Bed)) {
	for name, opts := range everyKindOfTarget() {
		t.Run(name, func(t *testing.T) { testbed.Run(t, opts, test) })
	}
}

func TestDropRowRangeAcrossTenantsAtMixedStages(t *testing.T) {
	everyLayout(t, func(_ *testing.T, b *testbed.Bed) {
		names := []string{"t0", "t1", "t2", "t3", "t4"}
		all := b.Fill(3, 2, append(names, "u")...)
		app := b.App("app")
		admin := adminOf(b, app)
		for i, stage := range tenants.Stages()[1:5] {
			b.Migrate(stage, names[i+1:]...)
		}
		all = append(all, "t4#u0000#new", "t4#u0009#new") // only in the target
		b.Set(app, "t4#u0000#new", "v")
		b.Set(app, "t4#u0009#new", "v")

		var dropped []string
		drop := func(prefix string) {
			b.Must(admin.DropRowRange(b.Ctx, testbed.Source, prefix))
			dropped = append(dropped, prefix)
			wantRows(b, app, all, dropped...)
		}
		for _, tenant := range names {
			drop(tenant + "#u0000#p00") // a part of a packed row
			drop(tenant + "#u0001")
		}
		drop("t")
		b.Rollback(tenants.Pending, "t1", "t2", "t3")
		wantRows(b, app, all, dropped...)
		b.Migrate(tenants.StopWrite, "t1", "t2", "t3")
		b.Migrate(tenants.Finished, tenants.Everyone)
		b.DeleteTable(testbed.Source)
		wantRows(b, app, all, dropped...)

		app = b.Translator("translator")
		admin = adminOf(b, app)
		drop("u#u0002#")
		b.Must(admin.DropAllRows(b.Ctx, testbed.Source))
		wantRows(b, b.Translator("later"), all, "") // it starts only if the marker is still there
	})
}

func TestDropAllRowsLeavesTheMigrationWhole(t *testing.T) {
	everyLayout(t, func(_ *testing.T, b *testbed.Bed) {
		all := b.Fill(2, 2, "acme", "beta", "gamma")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme", "beta")
		b.Migrate(tenants.StopWrite, "acme")
		b.Must(adminOf(b, app).DropAllRows(b.Ctx, testbed.Source))
		wantRows(b, app, all, "")
		b.Set(app, key, "after")
		b.Migrate(tenants.StopWrite, "beta")
		b.Migrate(tenants.Finished, tenants.Everyone)
		wantRows(b, app, append(all, key), "acme#u0", "beta", "gamma")
	})
}

func TestDropRowRangeTakesHiddenRowsAndKeysThatDoNotFit(t *testing.T) {
	exclude := func(c *config.Config) {
		c.Exclude = config.Exclude{Families: []string{"e"}, Keys: []string{"{tenant}#tmp#{rest}"}}
	}
	testbed.Run(t, testbed.Options{Layout: testbed.Pack, Configure: exclude}, func(_ *testing.T, b *testbed.Bed) {
		all := b.Fill(1, 1, "acme", "beta", "gamma")
		app := b.App("app")
		admin := adminOf(b, app)
		b.Migrate(tenants.SwitchRead, "acme", "beta")
		b.Migrate(tenants.StopWrite, "beta")
		for _, key := range []string{"acme#tmp#1", "acme#settings", "acmeish", "beta#settings", "zebra"} {
			b.Set(app, key, "v")
			all = append(all, key)
		}
		hidden := bigtable.NewMutation()
		hidden.Set("e", "c", 1000, []byte("v"))
		b.Must(app.Apply(b.Ctx, "acme#hidden#1", hidden))
		all = append(all, "acme#hidden#1")

		b.Must(admin.DropRowRange(b.Ctx, testbed.Source, "acme"))
		b.Must(admin.DropRowRange(b.Ctx, testbed.Source, "beta#"))
		b.Rollback(tenants.Pending, "acme")
		wantRows(b, app, all, "acme", "beta#")
	})
}

func TestDropRowRangeOfAFinishedSource(t *testing.T) {
	everyLayout(t, func(_ *testing.T, b *testbed.Bed) {
		all := b.Fill(2, 2, "acme", "beta")
		b.Finish()
		b.DeleteTable(testbed.Source)
		next := b.Successor("users_v3", testbed.Copy).Init()
		app := next.App("app")
		admin := adminOf(b, app)
		b.Must(admin.DropRowRange(b.Ctx, testbed.Source, "acme#"))
		b.Must(admin.DropAllRows(b.Ctx, testbed.Source))
		info, err := admin.TableInfo(b.Ctx, testbed.Source)
		b.Must(err)
		if got := familiesOf(info); got != "d e" {
			b.T.Errorf("the families are %s", got)
		}
		wantRows(b, next.App("later").AsBefore(), all, "")
	})
}

func TestDropRowRangeRefusesAnEmptyPrefix(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		all := b.Fill(1, 1, "acme")
		app := b.App("app")
		admin := adminOf(b, app)
		if err := admin.DropRowRange(b.Ctx, testbed.Source, ""); status.Code(err) != codes.InvalidArgument {
			t.Errorf("an empty prefix gave %v", err)
		}
		wantRows(b, app, all)
	})
}

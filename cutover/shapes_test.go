package cutover_test

import (
	"fmt"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func packOneUser(cfg *config.Config) {
	cfg.Key = ""
	cfg.Shapes = []config.Shape{
		{Key: "{tenant}#u0000#{period}", Layout: config.Layout{Kind: "pack", Key: "{tenant}#u0000#"}},
		{Key: "{tenant}#{rest}"},
	}
}

func TestOnlyCopiedShapesTakeAggregates(t *testing.T) {
	sum := bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}}
	opts := testbed.Options{Configure: packOneUser, Families: map[string]bigtable.Family{"d": {}, "n": {ValueType: sum}}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 2, "a")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "a")
		add := bigtable.NewMutation()
		add.AddIntToCell("n", "c", 1000, 1)
		b.Must(app.Apply(b.Ctx, "a#counter", add))
		if stored, _ := b.Table(testbed.Target).ReadRow(b.Ctx, "a#counter"); len(stored["n"]) != 1 {
			t.Errorf("the copied row holds %v", stored)
		}
		if err := app.Apply(b.Ctx, "a#u0000#1", add); !strings.Contains(fmt.Sprint(err), "aggregate") {
			t.Errorf("adding to a packed row: %v", err)
		}

		b.Must(app.Apply(b.Ctx, "b#u0000#1", add))
		b.Advance(tenants.Replicate, "b")
		res, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"b"}})
		if err == nil || !strings.Contains(fmt.Sprint(res, err), "only a shape whose layout is copy") {
			t.Errorf("a backfill of a packed row with a sum: %v, %v", res, err)
		}
	})
}

func TestAmendingShapesAndTheTenantFunction(t *testing.T) {
	testbed.Run(t, brisk(testbed.Options{Configure: packOneUser}), func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "a", "b")
		for _, function := range []string{"{hash(user)%3}", "{hash(site)%3}"} {
			b = b.Edited(func(c *config.Config) {
				c.Shapes = nil
				c.Key = "{site}#{user}#{period}"
				c.Tenant = function
			})
			b.Must(tryInit(b, b.Config.Name))
			if rung := b.State().Rung("1"); rung != tenants.RungPending {
				t.Errorf("under %s the name 1 stands for other rows, and is at rung %d", function, rung)
			}
			b.Advance(tenants.Replicate, "1")
		}
		known, err := roster.Discover(b.Ctx, b.Config, roster.Options{})
		b.Must(err)
		if got := strings.Join(known.Names(), " "); got != "0 1 2" {
			t.Errorf("the tenants are %s", got)
		}
		wantError(t, b.TryAdvance(tenants.Replicate, "01"), "are 0 to 2")
		b.Advance(tenants.Replicate, "0", "2")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "0", "1", "2")
		for _, key := range keys {
			if got := b.Get(app, key); got != key {
				t.Errorf("row %s holds %q", key, got)
			}
		}
	})
}

package cutover_test

import (
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// A layout with a family of its own, which no copied row has.
var _ = layout.Register("one-cell", 1, func(spec layout.Spec, _ layout.Keys) (layout.Layout, error) {
	spec.Kind = "pack"
	return layout.New(spec)
})

func TestChangingTheFamiliesOfAFinishedTableOfShapes(t *testing.T) {
	for _, kind := range []string{"pack", "one-cell"} {
		opts := brisk(testbed.Options{Families: map[string]bigtable.Family{"d": {}}, Configure: func(c *config.Config) {
			packOneUser(c)
			c.Shapes[0].Layout.Kind = kind
		}})
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			keys := b.Fill(2, 1, "a") // one of each shape
			b.Finish()
			app, table := b.Translator("app"), b.Finished()
			confirmed := finished.Options{Confirm: b.Config.Name}
			wantCells := func(when string, want int) {
				t.Helper()
				for _, key := range keys {
					found, err := app.ReadRow(b.Ctx, key)
					if err != nil || len(found["d"]) != 1 || len(found["x"]) != want {
						t.Errorf("%s, %s: row %s is %v, %v", kind, when, key, found, err)
					}
				}
			}
			_, err := table.AddFamily(b.Ctx, "x", row.GCRule{MaxVersions: 3}, confirmed)
			b.Must(err)
			set := bigtable.NewMutation()
			set.Set("x", "c", 1000, []byte("old"))
			set.Set("x", "c", 2000, []byte("new"))
			for _, key := range keys {
				b.Must(app.Apply(b.Ctx, key, set))
			}
			wantCells("with the new family", 2)
			_, err = table.DropFamily(b.Ctx, "x", confirmed)
			b.Must(err)
			wantCells("after the drop", 0)
			_, err = table.AddFamily(b.Ctx, "x", row.GCRule{}, confirmed)
			b.Must(err)
			wantCells("with the family added again", 0)
		})
	}
}

func TestResetClearsOneTenantOfAFunctionInEveryShape(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		c.Key = ""
		c.Tenant = "{hash(site)%8}" // which is 3 for a
		c.Shapes = []config.Shape{
			{Key: "{site}#u0000#{period}", Layout: config.Layout{Kind: "pack", Key: "p{site}#"}},
			{Key: "{site}#{rest}", Layout: config.Layout{Key: "c{site}#{rest}"}},
		}
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 1, "a", "c", "d", "e")
		b.Migrate(tenants.Verify, tenants.Everyone)
		stored := func() (keys []string) {
			b.Must(b.Table(testbed.Target).ReadRows(b.Ctx, bigtable.NewRange("c", "q"), func(r bigtable.Row) bool {
				keys = append(keys, r.Key())
				return true
			}))
			return keys
		}
		want := slices.DeleteFunc(stored(), func(key string) bool { return strings.HasPrefix(key[1:], "a#") })
		b.Rollback(tenants.Pending, "3")
		_, err := backfill.Clear(b.Ctx, b.Config, jobs.Options{Tenants: []string{"3"}})
		b.Must(err)
		if got := stored(); len(want) != 6 || !slices.Equal(got, want) {
			t.Errorf("the target holds %q, want %q", got, want)
		}
	})
}

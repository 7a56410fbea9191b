package load

import (
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestDroppingATenant(t *testing.T) {
	for name, layout := range map[string]config.Layout{"copy": {}, "pack": testbed.Pack} {
		for _, stage := range []tenants.Stage{tenants.Replicate, tenants.SwitchRead, tenants.StopWrite} {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				rows := len(b.Fill(size(50, 2000), 12, "acme"))
				app := b.App("app")
				b.Migrate(stage, "acme")
				admin, err := app.Proxy.AdminClient(b.Ctx)
				b.Must(err)
				slowCalls(b)
				began := time.Now()
				b.Must(admin.DropRowRange(b.Ctx, testbed.Source, "acme#"))
				what := fmt.Sprintf("DropRowRange at %s, %s: rows a second", stage, name)
				atLeast(t, what, int(float64(rows)/time.Since(began).Seconds()), 5000)
				if left := b.Dump(app, bigtable.PrefixRange("acme#")); len(left) > 0 {
					t.Errorf("%d rows are left", len(left))
				}
			})
		}
	}
}

package roster_test

import (
	"fmt"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

func TestListedTenantsAreMeasuredBehindASalt(t *testing.T) {
	opts := testbed.Options{NoInit: true, Configure: func(cfg *config.Config) { cfg.Key = "{salt}#" + cfg.Key }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		for salt := range 4 {
			b.Fill(500, 1, fmt.Sprint(salt, "#large"))
			b.Fill(3, 1, fmt.Sprint(salt, "#four"))
		}
		b.Fill(3, 1, "2#once")
		listed := []roster.Tenant{{Name: "four"}, {Name: "once"}, {Name: "none"}}
		r, err := roster.Discover(b.Ctx, b.Config, roster.Options{Listed: listed})
		b.Must(err)
		if once := r.Bytes("once"); once == 0 || r.Bytes("four") != 4*once || r.Bytes("none", "once") != once {
			t.Errorf("the sizes are %v", r.Tenants)
		}
		if scanned := b.Server.Stats(testbed.Source).RowsScanned; scanned > 4+15 {
			t.Errorf("%d rows were scanned for 4 salts and 15 rows", scanned)
		}
	})
}

package verify_test

import (
	"fmt"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

func TestSmallTenantsShareTheirRequests(t *testing.T) {
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				var moving, staying []string
				for i := range 250 {
					moving, staying = append(moving, fmt.Sprintf("t%03da", i)), append(staying, fmt.Sprintf("t%03db", i))
				}
				keys := b.Fill(1, 1, moving...)
				b.Fill(1, 1, staying...)
				b.Advance(tenants.Replicate, moving...)
				copied := b.Backfill(moving...).Copied
				if reads := b.Server.Stats(testbed.Source).Calls["ReadRows"]; copied != 250 || reads > 50 {
					t.Errorf("the backfill copied %d rows in %d reads", copied, reads)
				}
				// On both sides of where a request ends, and at the very end.
				source := b.Table(testbed.Source)
				for _, i := range []int{0, 99, 100, 199, 249} {
					b.Delete(source, keys[i])
				}
				b.Set(source, moving[150]+"#new#p", "missing")
				b.Advance(tenants.Verify, moving...)
				res, err := verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: moving, Workers: 1})
				b.Must(err)
				if res.Extra != 5 || res.Missing != 1 || res.Matching != 245 || len(res.Proven) != 250 {
					t.Errorf("the sweep proved %d tenants, with %+v", len(res.Proven), res.Counts)
				}
			})
		})
	}
}

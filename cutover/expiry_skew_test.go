package cutover_test

import (
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestACellAboutToExpireIsNoDifferenceToASlowerClock(t *testing.T) {
	const age = time.Hour
	eachLayout(t, withRule(bigtable.MaxAgePolicy(age)), func(t *testing.T, b *testbed.Bed) {
		timing := b.Config.Timing
		b.App("app")
		b.Migrate(tenants.Verify, "acme")
		// The target has missed a cell that has less than grace to live when the sweep looks at it.
		left := timing.Settle() + timing.Grace*3/4
		b.Must(set(b, b.Table(testbed.Source), key, "d", in(left-age), "nearly gone"))
		b.Sweep("acme")

		slow := b.As("slow")
		slow.Now = func() time.Time { return time.Now().Add(-timing.Grace * 9 / 10) }
		driver, err := cutover.Open(b.Ctx, slow)
		b.Must(err)
		defer driver.Close()
		if _, err := driver.Advance(b.Ctx, cutover.Move{Tenants: acme, To: tenants.SwitchRead}); err != nil {
			t.Errorf("after a sweep that proved the tenant: %v", err)
		}
	})
}

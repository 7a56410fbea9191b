package load

import (
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestRequestsOfAFinishedTenant(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(500, 1, "acme")
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.FinishTenants("acme")
		count := func(what string, request func()) {
			before := dataCalls(b)
			request()
			atMost(t, "Calls after `finish TENANT`, `copy`: "+what, dataCalls(b)-before, 1)
		}
		for i, kind := range writeKinds {
			count(kind.name, func() { kind.write(b, app, keys[i]) })
		}
		count("bulk write of 500", func() {
			muts := make([]*bigtable.Mutation, len(keys))
			for i := range muts {
				muts[i] = testbed.SetValue("new")
			}
			if errs, err := app.ApplyBulk(b.Ctx, keys, muts); err != nil || errs != nil {
				t.Fatal(err, errs)
			}
		})
		count("read", func() { b.Get(app, keys[0]) })
		count("read of 100 keys", func() { b.Dump(app, bigtable.RowList(keys[:100])) })
		count("scan of the tenant", func() {
			if rows := b.Dump(app, bigtable.PrefixRange("acme#")); len(rows) != len(keys) {
				t.Errorf("it has %d rows", len(rows))
			}
		})
		count("filtered scan with a limit", func() {
			b.Dump(app, bigtable.PrefixRange("acme#"), bigtable.LimitRows(10), bigtable.RowFilter(bigtable.LatestNFilter(1)))
		})
	})
}

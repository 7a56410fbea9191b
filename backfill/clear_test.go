package backfill_test

import (
	"errors"
	"slices"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestClearDoesNotVouchForASlip(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		gone := b.Fill(1, 1, "gone")
		b.Advance(tenants.Replicate, "*")
		b.Backfill("*")
		b.Rollback(tenants.Pending, "*")
		b.Delete(b.Table(testbed.Source), gone[0]) // only the target knows it now

		res, err := backfill.Clear(b.Ctx, b.Config, of("acmee", "gone"))
		problem, ok := errors.AsType[*tenants.UnknownError](err)
		if !ok || !slices.Equal(problem.Unknown, []tenants.UnknownTenant{{Name: "acmee", Near: "acme"}}) {
			t.Errorf("got %v", err)
		}
		if !slices.Equal(res.Complete, []string{"gone"}) || res.Deleted != 1 {
			t.Errorf("cleared %q, with %d rows", res.Complete, res.Deleted)
		}
	})
}

func TestClearRefusesWhileAProxyCouldBringRowsBack(t *testing.T) {
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				b.Fill(2, 2, "acme")
				app := b.App("silent")
				b.Migrate(tenants.Verify, "acme")
				members, err := b.Driver().Members(b.Ctx)
				b.Must(err)
				app.Crash()
				b.Rollback(tenants.Pending, "acme")

				res, err := backfill.Clear(b.Ctx, b.Config, of("acme"))
				refusal, ok := errors.AsType[*tenants.Refusal](err)
				if !ok || refusal.Gate != "members" || len(res.Complete) > 0 {
					t.Fatalf("cleared %q: %v", res.Complete, err)
				}
				b.Must(b.TryEvict(members[0].ID))
				_, err = backfill.Clear(b.Ctx, b.Config, of("acme"))
				b.Must(err)
				if left := b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange("\x01")); len(left) > 0 {
					t.Errorf("the target still has %q", left)
				}
			})
		})
	}
}

package cutover_test

import (
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/setup"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// afterFinish runs test on a table that has finished with that layout.
func afterFinish(t *testing.T, l config.Layout, test func(*testing.T, *testbed.Bed)) {
	testbed.Run(t, brisk(testbed.Options{Layout: l}), func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 2, "acme")
		b.Finish()
		test(t, b)
	})
}

func TestAProxyOfAnAbortedSuccessorMakesWayForTheNext(t *testing.T) {
	afterFinish(t, testbed.Pack, func(t *testing.T, b *testbed.Bed) {
		aborted := b.Successor("users_v3", testbed.Copy).Init()
		forgotten := aborted.App("forgotten")
		mustAbort(aborted)
		b.Set(forgotten.AsBefore(), key, "after the abort")

		next := b.Successor("users_v4", testbed.Copy).Init()
		next.Advance(tenants.Replicate, tenants.Everyone)
		next.Backfill(tenants.Everyone)
		refusedBy(t, next.TryAdvance(tenants.Verify, tenants.Everyone), "translators", "restart each")

		b.Must(forgotten.Proxy.Close(b.Ctx))
		next.Advance(tenants.Verify, tenants.Everyone)
		wantError(t, open(b, aborted.As("late")), `source of migration "users_v4"`)
	})
}

func TestADriverThatAnAbortOvertookRetiresNoSource(t *testing.T) {
	afterFinish(t, testbed.Pack, func(t *testing.T, b *testbed.Bed) {
		next := b.Successor("users_v3", testbed.Copy).Init()
		m, err := protocol.Open(b.Ctx, next.As("slow"), tables.Serving)
		b.Must(err)
		defer func() { b.Must(m.Close(b.Ctx)) }()
		slow := setup.NewManager(m.Config, m)
		defer func() { b.Must(slow.Close()) }()
		judged, err := m.Load(b.Ctx)
		b.Must(err)

		mustAbort(next)
		err = slow.RetireSource(b.Ctx, judged, false)
		b.Set(b.Translator("old"), key, "served as before")
		refusedBy(t, err, "stopped", "begin again")
		definition, err := marks.LoadDefinition(b.Ctx, m.Tables.Stored, time.Second)
		if err != nil || definition.Revision.Successor != nil {
			t.Errorf("the source says %+v, %v", definition, err)
		}
	})
}

// Whether the source is read through its layout is settled once, and running proxies go by that.
func TestAnAmendmentCannotChangeWhichKeysOfTheSourceAreMeant(t *testing.T) {
	const stored, own = "{salt}#{tenant}#{user}#{period}", "{tenant}#{user}#{period}"
	for from, to := range map[string]string{stored: own, own: stored} {
		afterFinish(t, testbed.Salted, func(t *testing.T, b *testbed.Bed) {
			withKey := func(template string) *testbed.Bed {
				return b.Successor("users_v3", testbed.Copy).Edited(func(c *config.Config) {
					c.Key = template
					c.Layout = config.Layout{}
				})
			}
			withKey(from).Init()
			right := withKey(to)
			_, err := cutover.Init(b.Ctx, right.Config)
			wantError(t, err, "migratectl abort")

			mustAbort(right)
			mustAbort(right)
			source := right.Init().App("app").Client.Open(right.Config.Source.Table)
			rows := b.Dump(source, bigtable.InfiniteRange(""))
			if strings.HasPrefix(rows[0], `"acme`) != (to == own) {
				t.Errorf("with the key %s the rows are %q", to, rows)
			}
		})
	}
}

package finished_test

import (
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/setup"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func abort(b *testbed.Bed) {
	b.T.Helper()
	_, err := cutover.Abort(b.Ctx, b.Config, cutover.AbortOptions{Confirm: b.Config.Name})
	b.Must(err)
}

func TestAProxyOfAnAbortedSuccessorMakesWayForTheNext(t *testing.T) {
	run(t, testbed.Pack, func(t *testing.T, b *testbed.Bed) {
		aborted := b.Successor("users_v3", testbed.Copy).Init()
		forgotten := aborted.App("forgotten")
		abort(aborted)
		b.Set(forgotten.AsBefore(), key, "after the abort")

		next := b.Successor("users_v4", testbed.Copy).Init()
		next.Advance(tenants.Replicate, tenants.Everyone)
		next.Backfill(tenants.Everyone)
		wantRefusal(t, next.TryAdvance(tenants.Verify, tenants.Everyone), "translators", "1 translator")

		b.Must(forgotten.Proxy.Close(b.Ctx))
		next.Advance(tenants.Verify, tenants.Everyone)
		_, err := dualwrite.Open(b.Ctx, aborted.As("late"))
		wantInvalid(t, err, `source of migration "users_v4"`)
	})
}

func TestADriverThatAnAbortOvertookRetiresNoSource(t *testing.T) {
	run(t, testbed.Pack, func(t *testing.T, b *testbed.Bed) {
		next := b.Successor("users_v3", testbed.Copy).Init()
		m, err := protocol.Open(b.Ctx, next.As("slow"), tables.Serving)
		b.Must(err)
		defer func() { b.Must(m.Close(b.Ctx)) }()
		slow := setup.NewManager(m.Config, m)
		defer func() { b.Must(slow.Close()) }()
		judged, err := m.Load(b.Ctx)
		b.Must(err)

		abort(next)
		err = slow.RetireSource(b.Ctx, judged, false)
		b.Set(b.Translator("old"), key, "served as before")
		wantRefusal(t, err, tenants.GateStopped, "aborted")
		if found := findings(b, b.FinishedAs("doctor")); found != "" {
			t.Errorf("doctor finds %s", found)
		}
	})
}

// Whether the source is read through its layout is settled once, and running proxies go by that.
func TestAnAmendmentCannotChangeWhichKeysOfTheSourceAreMeant(t *testing.T) {
	const stored, own = "{salt}#{tenant}#{user}#{period}", "{tenant}#{user}#{period}"
	for from, to := range map[string]string{stored: own, own: stored} {
		run(t, testbed.Salted, func(t *testing.T, b *testbed.Bed) {
			withKey := func(template string) *testbed.Bed {
				return b.Successor("users_v3", testbed.Copy).Edited(func(c *config.Config) {
					c.Key = template
					c.Layout = config.Layout{}
				})
			}
			withKey(from).Init()
			right := withKey(to)
			_, err := cutover.Init(b.Ctx, right.Config)
			wantInvalid(t, err, "migratectl abort")

			abort(right)
			abort(right)
			source := right.Init().App("app").Client.Open(right.Config.Source.Table)
			if rows := b.Dump(source, everything); strings.HasPrefix(rows[0], `"acme`) != (to == own) {
				t.Errorf("with the key %s the rows are %q", to, rows)
			}
		})
	}
}

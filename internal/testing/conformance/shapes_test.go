package conformance

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// registerInitial registers a function whose tenant is a field's first byte. An empty field has none.
func registerInitial() error {
	return tenants.Register("initial", 1, func(fields ...string) (string, bool) {
		enter("initial")
		return fields[0][:min(1, len(fields[0]))], fields[0] != ""
	})
}

func shape(key, kind, target string) config.Shape {
	return config.Shape{Key: key, Layout: config.Layout{Kind: kind, Key: target}}
}

const siteKey = "{site}#{user}#{period}"

// interleaved keeps each shape among the others' rows, in both tables.
var interleaved = []config.Shape{
	shape("{tenant}#u#{period}", "pack", "{tenant}#u#"),
	shape("{tenant}#u!#{period}", "copy", ""),
	shape("{tenant}#{user}#{period}", "copy", ""),
}

var shapedScenarios = []scenario{
	{name: "reversed", layout: config.Layout{Key: "{reverse(tenant)}#{reverse(user)}#{period}"}},
	{name: "salt-of-two", layout: config.Layout{Key: "{hash(user,period)%3}{tenant}#{user}#{period}"}},
	{name: "hashed-tenant", key: siteKey, tenant: "{hash(site,user)%3}", movers: []string{"0", "1"}},
	{
		name: "own-tenant", key: siteKey, layout: config.Layout{Kind: "pack", Key: "{site}#{user}#"},
		tenant: "{initial(site)}", movers: []string{"a", "b"},
	},
	{
		name: "binary-tenant", key: "{tenant:3}#{user}#{period}",
		layout: config.Layout{Kind: "pack", Key: "{tenant:3}{user}"},
		fields: [3][]string{{"\x00\x00\x01", "\x00#\xff", "\x00\x00\x00", "ab"}, nasty[1], nasty[2]},
		movers: []string{"\x00\x00\x01", "\x00#\xff"},
	},
	{name: "shapes", shapes: interleaved, gc: true},
	{name: "shapes-exclude", shapes: interleaved, excludes: true},
	{name: "shapes-apart", shapes: []config.Shape{
		shape("a!#{user}#{period}", "pack", "g{user}#"), // with no tenant
		shape("{tenant}#u#{period}", "stamped", "o{tenant}#{period}"),
		shape("{tenant}#{user}#{period}", "copy", "s{hash(user)%2}{tenant}#{user}#{period}"),
	}, movers: []string{"a", "b"}},
	{name: "shapes-hashed", shapes: []config.Shape{
		shape("a#{user}#{period}", "pack", "a#{user}#"),
		shape(siteKey, "copy", ""),
	}, tenant: "{hash(user)%3}", movers: []string{"0", "1"}},
	{name: "together", shapes: []config.Shape{
		shape("{site}#u#{period}", "copy", "r{reverse(site)}#{period}"),
		shape(siteKey, "copy", "s{hash(user,period)%2}"+siteKey),
	}, tenant: "{initial(site)}", movers: []string{"a", "b"}, rename: renames, aggregates: true},
}

func TestPanickingTenantFunctionFailsOnlyRequests(t *testing.T) {
	opts := testbed.Options{Configure: func(cfg *config.Config) {
		cfg.Key = siteKey
		cfg.Tenant = "{initial(site)}"
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(2, 2, "a"), b.App("app")
		defer panicIn.Store("")
		panicIn.Store("initial")
		b.Set(app, keys[0], "pending") // nothing depends on the function yet
		panicIn.Store("")
		b.Migrate(tenants.StopWrite, "a")
		b.Advance(tenants.Replicate, "b")

		panicIn.Store("initial")
		_, errRead := app.ReadRow(b.Ctx, keys[0])
		_, errJob := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"b"}})
		for what, err := range map[string]error{
			"a write": app.Apply(b.Ctx, keys[0], testbed.SetValue("lost")), "a read": errRead, "a backfill": errJob,
			"a scan": app.ReadRows(b.Ctx, bigtable.PrefixRange("a#"), func(bigtable.Row) bool { return true }),
		} {
			if !strings.Contains(fmt.Sprint(err), "a bug in initial") {
				t.Errorf("%s: %v", what, err)
			}
		}
		panicIn.Store("")
		if got := b.Get(app, keys[0]); got != "pending" {
			t.Errorf("with the bug gone the row holds %q", got)
		}
	})
}

// The table is then read through what its marker says of the shapes and the function.
func TestAFinishedTableOfShapesIsTheNextSource(t *testing.T) {
	opts := testbed.Options{Configure: func(cfg *config.Config) {
		cfg.Key = ""
		cfg.Tenant = "{hash(user)%4}"
		cfg.Shapes = []config.Shape{shape("a#{user}#{period}", "pack", "a#{user}#"), shape(siteKey, "copy", "")}
	}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "a", "b")
		b.Finish()
		translator := b.Config
		translator.Finished = true
		translator.Tenant = "{hash(user)%5}"
		if _, err := dualwrite.Open(b.Ctx, translator); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("a translator with other tenants: %v", err)
		}

		next := b.Successor("users_v3", testbed.Copy).Init()
		next.App("next")
		next.Migrate(tenants.StopWrite, tenants.Everyone)
		for _, key := range keys {
			if got := next.Get(next.Table("users_v3"), key); got != key {
				t.Errorf("row %s arrives as %q", key, got)
			}
		}
	})
}

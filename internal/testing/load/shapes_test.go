package load

import (
	"fmt"
	"slices"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// The copied shape's range holds every packed row, and its own rows lie at the far end of those.
func TestAShortScanDoesNotPassOverAnotherShape(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) {
		packed := config.Layout{Kind: "pack", Key: "{tenant}#u{user}#"}
		c.Shapes = []config.Shape{{Key: "{tenant}#u{user}#{period}", Layout: packed}, {Key: c.Key}}
		c.Key = ""
	}}
	for far, scan := range map[string][]bigtable.ReadOption{
		"acme#zoe#1": {bigtable.LimitRows(10)},
		"acme#ann#1": {bigtable.LimitRows(10), bigtable.ReverseScan()},
	} {
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			b.Fill(size(1000, 10_000), 2, "acme")
			b.Set(b.Table(testbed.Source), far, "copied")
			app := b.App("app")
			b.Migrate(tenants.StopWrite, "acme")
			before := b.Server.Stats(testbed.Target).RowsScanned
			got := b.Dump(app, bigtable.PrefixRange("acme#"), scan...)
			what := fmt.Sprintf("Target rows scanned for 10 that lie far from %s", far)
			atMost(t, what, b.Server.Stats(testbed.Target).RowsScanned-before, 100)
			if want := b.Dump(b.Table(testbed.Source), bigtable.PrefixRange("acme#"), scan...); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

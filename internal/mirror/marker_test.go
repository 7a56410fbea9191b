package mirror_test

import (
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/golden"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/internal/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// The marker holds the layout's fingerprint, so this pins that too.
func TestTheStoredMarkerStillStartsATranslator(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		state := *b.Append(tenants.Entry{Kind: tenants.KindFinish})
		state.Identity.ID = "ID"
		m, err := mirror.Open(b.Ctx, b.Config, mirror.Serving)
		b.Must(err)
		defer m.Close(b.Ctx)
		b.Must(m.WriteMarker(b.Ctx, &state, true))
		r, err := b.Table(testbed.Target).ReadRow(b.Ctx, "\x00btmigrate")
		b.Must(err)

		mut := bigtable.NewMutation()
		mut.Set("_btm", "m", 0, golden.Check(t, "marker.v1.json", r["_btm"][0].Value))
		b.Must(b.Table(testbed.Target).Apply(b.Ctx, "\x00btmigrate", mut))
		cfg := b.As("translator")
		cfg.Finished = true
		app := b.AppWith(cfg)
		if b.Set(app, "acme#u#p", "v"); b.Get(app, "acme#u#p") != "v" {
			t.Error("the translator does not read its own write")
		}
	})
}

package goclient_test

import (
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/examples/goclient"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestTheGoClientReadsALargeRow(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Configure: func(cfg *config.Config) {
		cfg.Timing.WriteTimeout = 2 * time.Second // for a busy machine
	}})
	addr, _ := b.Sidecar(b.Config)
	client, err := goclient.Connect(b.Ctx, "demo", "demo", addr)
	b.Must(err)
	defer client.Close()
	table, value := client.Open(testbed.Source), strings.Repeat("x", 5<<20)
	b.Set(table, "acme#ann#large", value)
	for _, stage := range []tenants.Stage{tenants.Pending, tenants.SwitchRead} { // relayed, and put together by the proxy
		b.Migrate(stage, "acme")
		if got := b.Get(table, "acme#ann#large"); got != value {
			t.Errorf("at %s the row has %d bytes", stage, len(got))
		}
	}
}

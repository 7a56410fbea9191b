package node

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// options use pack, which leaves the least of a reply as Bigtable made it. The write timeout allows
// for a busy machine.
var options = testbed.Options{Layout: testbed.Pack, Configure: func(cfg *config.Config) {
	cfg.Timing.WriteTimeout = 2 * time.Second
}}

// sidecar serves the bed's migration until the test ends, and returns its address.
func sidecar(t *testing.T, b *testbed.Bed) string {
	listening, stopped := make(chan string, 1), make(chan error, 1)
	ctx, stop := context.WithCancel(context.Background())
	s := dualwrite.Sidecar{Listen: "127.0.0.1:0", OnListen: func(_ *dualwrite.Proxy, addr net.Addr) {
		listening <- addr.String()
	}}
	go func() { stopped <- dualwrite.RunSidecar(ctx, s, b.Config) }()
	select {
	case err := <-stopped:
		stop()
		t.Fatal(err)
		return ""
	case addr := <-listening:
		t.Cleanup(func() {
			stop()
			b.Must(<-stopped)
		})
		return addr
	}
}

// migrate calls use at every stage, with acme ahead of everyone else, after a rollback, and at last
// with the source deleted.
func migrate(b *testbed.Bed, use func(when string)) {
	use("pending")
	for _, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead} {
		b.Migrate(stage, "acme")
		use("acme at " + string(stage))
	}
	b.Rollback(tenants.Verify, "acme")
	use("acme rolled back")
	b.Migrate(tenants.StopWrite, "acme")
	use("acme at stop-write")
	b.Migrate(tenants.Finished, tenants.Everyone)
	b.Must(b.Admin.DeleteTable(b.Ctx, testbed.Source))
	use("finished")
}

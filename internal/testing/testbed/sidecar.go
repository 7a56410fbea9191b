package testbed

import (
	"context"
	"net"
	"sync"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/tenants"
)

// Sidecar serves a configuration on loopback until stop is called or the test ends. It needs a bed from [Listen].
func (b *Bed) Sidecar(cfg config.Config) (addr string, stop func()) {
	b.T.Helper()
	listening, stopped := make(chan string, 1), make(chan error, 1)
	ctx, cancel := context.WithCancel(context.Background())
	s := dualwrite.Sidecar{Listen: "127.0.0.1:0", OnListen: func(_ *dualwrite.Proxy, addr net.Addr) {
		listening <- addr.String()
	}}
	go func() { stopped <- dualwrite.RunSidecar(ctx, s, cfg) }()
	select {
	case err := <-stopped:
		cancel()
		b.T.Fatalf("the sidecar did not start: %v", err)
	case addr = <-listening:
	}
	stop = sync.OnceFunc(func() {
		cancel()
		b.Must(<-stopped)
	})
	b.T.Cleanup(stop)
	return addr, stop
}

// AtEveryStage calls use at every stage, with acme ahead of everyone else, after a rollback, and at last with the
// source deleted.
func (b *Bed) AtEveryStage(use func(when string)) {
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
	b.DeleteTable(Source)
	use("finished")
}

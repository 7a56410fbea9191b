package dualwrite_test

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestASidecarStopsWithoutWaitingForAWriteThatHangs(t *testing.T) {
	t.Parallel()
	patient := func(c *config.Config) {
		c.Timing.WriteTimeout = 24 * time.Hour
		c.Timing.Lease = time.Minute
	}
	b := testbed.Listen(t, testbed.Options{Configure: patient})
	b.Force(tenants.RungSwitchRead, "acme")
	running, stop := context.WithCancel(b.Ctx)
	defer stop()
	addrs := make(chan string, 1)
	s := dualwrite.Sidecar{Listen: "127.0.0.1:0", OnListen: func(_ *dualwrite.Proxy, a net.Addr) { addrs <- a.String() }}
	stopped := inBackground(func() error { return dualwrite.RunSidecar(running, s, b.Config) })
	table := stockClient(b, dial(b, <-addrs, insecure.NewCredentials())).Open(testbed.Source)

	hold := b.Server.Hold(emulator.Match{Table: testbed.Source, Method: "MutateRow"})
	defer hold.Release()
	writing, giveUp := context.WithCancel(b.Ctx)
	defer giveUp()
	written := inBackground(func() error { return table.Apply(writing, "acme#u#p", testbed.SetValue("v")) })
	<-hold.Arrived()
	stop()
	b.Must(<-stopped)
	giveUp()
	members, err := b.Driver().Members(b.Ctx)
	if <-written == nil || err != nil || len(members) != 1 || members[0].LeavesAt.IsZero() {
		t.Errorf("the members are %+v (%v)", members, err)
	}
}

func TestAMismatchSeenJustBeforeClosingIsNotLost(t *testing.T) {
	for _, cutOff := range []bool{false, true} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			key := b.Fill(1, 1, "acme")[0]
			app := b.App("pod")
			b.App("other")
			b.Migrate(tenants.Verify, "acme")
			b.Sweep("acme")
			b.Set(b.Table(testbed.Source), key, "behind the proxy")
			if cutOff {
				reads := emulator.Match{Caller: "pod", Table: testbed.Control, Method: "ReadRows"}
				b.Server.Inject(emulator.Fault{Match: reads, Err: status.Error(codes.Unavailable, "down")})
			}
			b.Get(app, key)
			time.Sleep(time.Microsecond)
			if err := app.Proxy.Close(b.Ctx); (err != nil) != cutOff {
				t.Errorf("cut off %v: Close gave %v", cutOff, err)
			}
			want := map[bool]tenants.Gate{false: tenants.GateMatchRate, true: tenants.GateEvidence}[cutOff]
			wantRefusal(t, b.TryAdvance(tenants.SwitchRead, "acme"), want)
		})
	}
}

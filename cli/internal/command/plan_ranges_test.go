package command

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

func TestRangesAreKnownWhileTenantsArePending(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Reordered}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 2, "secret")
		var writes atomic.Int32
		b.Server.Intercept(func(call emulator.Call) (none emulator.Fault) {
			if req, ok := call.Request.(*pb.CheckAndMutateRowRequest); ok && string(req.RowKey) == "ranges" {
				writes.Add(1)
				if strings.Contains(req.String(), "secret") {
					t.Errorf("a key was published: %v", req)
				}
			}
			return none
		})
		h := onBed(t, b)
		h.run("doctor").prints("no proxy has seen a range")

		for range 3 {
			api := b.App("api")
			b.Dump(api, bigtable.PrefixRange("secret#u0001#"))
			b.Dump(api, bigtable.RowList{"secret#u0001#p00"})
			time.Sleep(2 * b.Config.Timing.Poll)
		}
		if writes.Load() != 1 {
			t.Errorf("three proxies recorded one kind with %d writes", writes.Load())
		}
		h.run("doctor").prints("can serve the 1 kind of range")

		nightly := b.App("nightly")
		b.Dump(nightly, bigtable.PrefixRange("secret#"))
		b.Must(nightly.Proxy.Close(b.Ctx))
		h.run("doctor").prints("would refuse", "ranges within {tenant}#... (read by nightly", "a range must fix")
		h.ok("plan").prints("! {tenant}#...: ", "refuses", "{tenant}#{user}#...", "serves")

		b.Config.Layout = config.Layout{Kind: "copy", Key: "{period}#{tenant}#{user}"} // init has not recorded it
		h.run("doctor").prints("ranges within {tenant}#{user}#... (read by api")
		b.Config.Layout = testbed.Pack
		if out := h.ok("plan").prints("serves").stdout; strings.Contains(out, "refuses") {
			t.Errorf("pack serves any range:\n%s", out)
		}
	})
}

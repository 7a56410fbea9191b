package load

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// TestLeaving closes a proxy that has one write cancelled and one running, at each rung, while tables hang.
func TestLeaving(t *testing.T) {
	for _, hanging := range [][]string{
		{}, {testbed.Source}, {testbed.Target}, {testbed.Source, testbed.Target, testbed.Journal, testbed.Control},
	} {
		var longest, held time.Duration
		for rung := tenants.RungPending; rung <= tenants.RungStopWrite; rung += size[tenants.Rung](2, 1) {
			testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
				closing, waiting := leave(t, b, rung, hanging)
				longest = max(longest, closing)
				held = max(held, waiting)
			})
		}
		atMost(t, fmt.Sprintf("Closing with writes in doubt, with %v hanging", hanging), longest, 4900*time.Millisecond)
		if len(hanging) < 2 {
			atMost(t, "The next move waits for that proxy", held, 31*time.Second)
		}
	}
}

// leave returns how long the proxy took to close, and how long it then held up a move.
func leave(t *testing.T, b *testbed.Bed, rung tenants.Rung, hanging []string) (closing, waiting time.Duration) {
	app := b.App("pod")
	b.Force(rung, "acme")
	slowCalls(b)
	undo := b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "pod"}, Latency: time.Second})
	ctx, cancel := context.WithTimeout(b.Ctx, 20*time.Millisecond)
	defer cancel()
	if err := app.Apply(ctx, "acme#u1#p", testbed.SetValue("cancelled")); err == nil {
		t.Fatal("the write was not cancelled")
	}
	undo()
	for _, table := range hanging {
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "pod", Table: table}, Hang: true})
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { _ = app.Apply(b.Ctx, "acme#u2#p", testbed.SetValue("running")) }) // it may be cut short
	time.Sleep(time.Millisecond)

	began := time.Now()
	err := app.Proxy.Close(b.Ctx)
	closing = time.Since(began)
	if len(hanging) > 1 {
		if err == nil {
			t.Error("a proxy that cannot reach the control table says that it has left")
		}
		return closing, 0
	}
	b.Must(err)
	began = time.Now()
	b.Force(tenants.RungReplicate, "globex")
	if members, err := b.Control().Members(b.Ctx); err != nil || len(members) > 0 {
		t.Errorf("at rung %d, these are left: %+v (%v)", rung, members, err)
	}
	return closing, time.Since(began)
}

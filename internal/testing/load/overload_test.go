package load

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// syncsOf matches the conditional writes with which a proxy syncs.
func syncsOf(caller string) emulator.Match {
	return emulator.Match{Caller: caller, Table: testbed.Target, When: func(req proto.Message) bool {
		write, conditional := req.(*pb.CheckAndMutateRowRequest)
		return conditional && !meta.IsMarker(string(write.RowKey))
	}}
}

// expectCleanSoon measures how long a tenant's rows take to be clean and out of the journal.
func expectCleanSoon(t *testing.T, b *testbed.Bed, what, tenant string) {
	t.Helper()
	began := time.Now()
	journalled := func() (found bool) {
		first := func(bigtable.Row) bool {
			found = true
			return false
		}
		b.Must(b.Table(testbed.Journal).ReadRows(b.Ctx, bigtable.InfiniteRange(""), first, bigtable.LimitRows(1)))
		return found
	}
	for time.Sleep(time.Second); journalled() && time.Since(began) < 2*time.Minute; {
		time.Sleep(time.Second)
	}
	atMost(t, what, time.Since(began), time.Minute)
	if left := dirtyRows(b, tenant+"#"); left > 0 {
		t.Errorf("%s: %d rows are still dirty", what, left)
	}
}

// TestOverloadByABulkWrite has the proxy die as soon as it has answered, or live.
func TestOverloadByABulkWrite(t *testing.T) {
	for _, dies := range size([]bool{true}, []bool{false, true}) {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Force(tenants.RungSwitchRead, "acme")
			time.Sleep(2 * b.Config.Timing.Poll)
			slowCalls(b)
			rows := size(9000, 100_000)
			if dies {
				b.Server.Inject(emulator.Fault{Match: syncsOf("app"), Hang: true})
			}
			writeBulk(b, app, "acme", rows, oneCell)
			what := fmt.Sprintf("No row is dirty after a bulk write of %d", rows)
			if dies {
				app.Crash()
				b.App("other")
				what += ", whose proxy then dies"
			}
			expectCleanSoon(t, b, what, "acme")
		})
	}
}

// TestOverloadPastTheQueuesRoom writes faster than a slow target takes syncs, with changes that soon fill the queue.
func TestOverloadPastTheQueuesRoom(t *testing.T) {
	if !*full {
		t.Skip("it takes -full to fill the queue")
	}
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Force(tenants.RungSwitchRead, "acme")
		time.Sleep(2 * b.Config.Timing.Poll)
		slowCalls(b)
		recovers := b.Server.Inject(emulator.Fault{Match: syncsOf("app"), Latency: 2 * time.Second})
		column := string(make([]byte, 4000))
		var running sync.WaitGroup
		for i := range 12 {
			running.Go(func() {
				writeBulk(b, app, fmt.Sprint("acme#", i), 1000, func(int) *bigtable.Mutation {
					mut := bigtable.NewMutation()
					mut.Set("d", column, bigtable.ServerTime, nil)
					return mut
				})
			})
			time.Sleep(50 * time.Millisecond)
		}
		running.Wait()
		recovers()
		expectCleanSoon(t, b, "No row is dirty after an overload that fills the queue", "acme")
	})
}

func TestOverloadOfAProxyThatLeaves(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.App("other")
		b.Force(tenants.RungSwitchRead, "acme")
		time.Sleep(2 * b.Config.Timing.Poll)
		slowCalls(b)
		b.Server.Inject(emulator.Fault{Match: syncsOf("app"), Hang: true})
		writeBulk(b, app, "acme", 100, oneCell)
		inDoubt := emulator.Match{Caller: "app", Table: testbed.Source}
		b.Server.Inject(emulator.Fault{Match: inDoubt, LoseReply: true, Times: 1})
		rule := bigtable.NewReadModifyWrite()
		rule.Increment("e", "n", 1)
		if _, err := app.ApplyReadModifyWrite(b.Ctx, "acme#doubt#p", rule); err == nil {
			t.Fatal("the increment's reply was not lost")
		}
		b.Must(app.Proxy.Close(b.Ctx))
		expectCleanSoon(t, b, "No row is dirty after a proxy leaves with a backlog and a write in doubt", "acme")
	})
}

func TestNoGateOpensOverABacklog(t *testing.T) {
	for _, from := range []tenants.Stage{tenants.Verify, tenants.SwitchRead} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Migrate(from, "acme", "calm")
			b.Sweep("acme", "calm")
			to := tenants.SwitchRead
			if from == to {
				to = tenants.StopWrite
			}
			recovers := b.Server.Inject(emulator.Fault{Match: syncsOf(""), Hang: true})
			writeBulk(b, app, "acme", 20, oneCell)
			time.Sleep(2 * time.Second)
			refusal, _ := errors.AsType[*tenants.Refusal](b.TryAdvance(to, "acme"))
			if refusal == nil || refusal.Gate != tenants.GateJournal {
				t.Errorf("the move to %s over a backlog gave %v", to, refusal)
			}
			b.Advance(to, "calm")
			recovers()
			b.Advance(to, "acme")
			if left := dirtyRows(b, "acme#"); left > 0 {
				t.Errorf("%d rows are dirty at %s", left, to)
			}
		})
	}
}

// TestTheJournalGateOpensOverABusyRow writes a row faster than it is synced, so that its proxy is never done with it.
// A note that stood until then would shut the gate, long after the write that it was made for had been synced.
func TestTheJournalGateOpensOverABusyRow(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		const key = "acme#busy#p"
		app := b.App("app")
		b.Force(tenants.RungSwitchRead, "acme")
		time.Sleep(2 * b.Config.Timing.Poll)
		slowCalls(b)
		recovers := b.Server.Inject(emulator.Fault{Match: syncsOf("app"), Hang: true})
		b.Set(app, key, "noted")
		time.Sleep(2 * time.Second)
		notes := func() int { return len(b.Dump(b.Table(testbed.Journal), bigtable.InfiniteRange(""))) }
		if notes() != 1 {
			t.Fatal("the row has not been noted")
		}
		ctx, stop := context.WithCancel(b.Ctx)
		var writers sync.WaitGroup
		defer writers.Wait()
		defer stop()
		writers.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(callTime * 4 / 5) {
				writers.Go(func() { _ = app.Apply(ctx, key, testbed.SetValue("new")) })
			}
		})
		time.Sleep(10 * callTime)
		recovers()
		began := time.Now()
		for notes() > 0 && time.Since(began) < time.Minute {
			time.Sleep(100 * time.Millisecond)
		}
		atMost(t, "A busy row leaves the journal after its syncs recover", time.Since(began), time.Second)
	})
}

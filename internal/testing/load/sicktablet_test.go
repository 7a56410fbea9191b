package load

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// sickTablet matches the target's calls that name any row of the tenant "sick".
var sickTablet = emulator.Match{Table: testbed.Target, When: func(req proto.Message) bool {
	wire, err := proto.Marshal(req)
	return err == nil && bytes.Contains(wire, []byte("sick#"))
}}

// syncWatch measures the time from each write of the tenant "well" until a sync's write for its row is sent.
type syncWatch struct {
	mu      sync.Mutex
	waiting map[string]time.Time
	worst   time.Duration
}

func watchSyncs(b *testbed.Bed) *syncWatch {
	w := &syncWatch{waiting: map[string]time.Time{}}
	b.Server.Intercept(func(c emulator.Call) emulator.Fault {
		w.mu.Lock()
		defer w.mu.Unlock()
		switch req := c.Request.(type) {
		case *pb.MutateRowRequest:
			if c.Table == testbed.Source && strings.HasPrefix(string(req.RowKey), "well#") {
				w.waiting[string(req.RowKey)] = time.Now()
			} else if c.Table == testbed.Target {
				w.synced(req.RowKey)
			}
		case *pb.CheckAndMutateRowRequest:
			w.synced(req.RowKey)
		case *pb.MutateRowsRequest:
			if c.Table == testbed.Target && !sickTablet.When(req) {
				for _, entry := range req.Entries {
					w.synced(entry.RowKey)
				}
			}
		}
		return emulator.Fault{}
	})
	return w
}

func (w *syncWatch) synced(key []byte) {
	if since, ok := w.waiting[string(key)]; ok {
		w.worst = max(w.worst, time.Since(since))
		delete(w.waiting, string(key))
	}
}

func (w *syncWatch) lag() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key := range w.waiting {
		w.synced([]byte(key))
	}
	return w.worst
}

// TestSickTablet has one write in ten go to a tenant whose tablet is sick, after a bulk write of that tenant's.
func TestSickTablet(t *testing.T) {
	type sickness struct {
		name  string
		fault emulator.Fault
		well  tenants.Rung
	}
	hangs := emulator.Fault{Match: sickTablet, Hang: true}
	cases := []sickness{
		{"hangs", hangs, tenants.RungReplicate},
		{"hangs", hangs, tenants.RungSwitchRead},
		{"fails", emulator.Fault{Match: sickTablet, Err: status.Error(codes.Unavailable, "sick")}, tenants.RungSwitchRead},
		{"takes 2 s", emulator.Fault{Match: sickTablet, Latency: 2 * time.Second}, tenants.RungSwitchRead},
	}
	for _, c := range size(cases[:2], cases) {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Force(c.well, "well")
			b.Force(tenants.RungReplicate, "sick")
			time.Sleep(2 * b.Config.Timing.Poll)
			slowCalls(b)
			watch := watchSyncs(b)
			heal := b.Server.Inject(c.fault)
			serverTime := bigtable.NewMutation()
			serverTime.Set("d", "c", bigtable.ServerTime, []byte("new"))
			var running sync.WaitGroup
			running.Go(func() { writeBulk(b, app, "sick", 500, oneCell) })
			for i := range size(400, 7500) {
				key := userKey("well", i)
				if i%10 == 9 {
					key = userKey("sick", i)
				}
				mut := []*bigtable.Mutation{oneCell(i), serverTime}[i%3%2]
				running.Go(func() {
					if err := app.Apply(b.Ctx, key, mut); err != nil {
						t.Error(err)
					}
				})
				time.Sleep(time.Second / 300)
			}
			running.Wait()
			time.Sleep(2 * time.Second)
			what := fmt.Sprintf("Worst sync lag of a tenant at `%s`, while another's tablet %s", c.well.Stage(), c.name)
			atMost(t, what, watch.lag(), time.Second)

			heal()
			time.Sleep(5 * time.Second)
			rows := bigtable.PrefixRange("sick#")
			copied := b.Dump(b.Table(testbed.Target), rows, bigtable.RowFilter(bigtable.FamilyFilter("d")))
			if all := b.Dump(b.Table(testbed.Source), rows); len(copied) != len(all) {
				t.Errorf("once the tablet is back, the target has %d of its %d rows", len(copied), len(all))
			}
		})
	}
}

func TestASickTabletTurnsNoOtherTenantFromTheTarget(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Force(tenants.RungVerify, "sick", "well")
		time.Sleep(2 * b.Config.Timing.Poll)
		b.Server.Inject(emulator.Fault{Match: sickTablet, Hang: true})
		for i := range 30 {
			b.Set(app, userKey("sick", i), "new")
		}
		before := b.Server.Stats(testbed.Journal).Calls["MutateRow"]
		began := time.Now()
		b.Set(app, userKey("sick", 0), "newer")
		b.Set(app, userKey("well", 0), "new")
		if journalled := b.Server.Stats(testbed.Journal).Calls["MutateRow"] - before; journalled != 1 {
			t.Errorf("%d calls to the journal, want one for the sick tenant", journalled)
		}
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the writes waited %v for the target", waited)
		}
	})
}

func TestASickTabletHoldsUpNoOtherShadowRead(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Force(tenants.RungVerify, "sick", "well")
		time.Sleep(2 * b.Config.Timing.Poll)
		b.Server.Inject(emulator.Fault{Match: sickTablet, Hang: true})
		compared := b.Server.Hold(emulator.Match{Table: testbed.Target, When: func(req proto.Message) bool {
			return strings.Contains(fmt.Sprint(req), "well#")
		}})
		defer compared.Release()
		for i := range 100 {
			b.Get(app, userKey("sick", i))
		}
		b.Get(app, userKey("well", 0))
		select {
		case <-compared.Arrived():
		case <-time.After(time.Second):
			t.Error("the healthy tenant's read was not compared within a second")
		}
	})
}

func TestASickTabletHoldsUpNoOtherJournalRow(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		sick := size(1000, 10000)
		keys := b.Fill(40, 1, "alive", "well")
		for i := range sick {
			keys = append(keys, userKey("sick", i))
		}
		b.Force(tenants.RungVerify, tenants.Everyone)
		journalKeys(b, keys...)
		turn := drainer(b, "pod")
		slowCalls(b)
		b.Server.Inject(emulator.Fault{Match: sickTablet, Hang: true})
		ctx, cancel := context.WithTimeout(b.Ctx, time.Minute)
		defer cancel()
		if err := turn(ctx); err == nil {
			t.Error("the drain reported no error")
		}
		atMost(t, "Healthy tenants' journal rows left by one pass beside a tablet that hangs", journalDepth(b)-sick, 0)
	})
}

package dualwrite_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

const key = "acme#u1#p1"

func wantRefusal(t *testing.T, err error, gate tenants.Gate) tenants.Refusal {
	t.Helper()
	refusal, ok := errors.AsType[*tenants.Refusal](err)
	if !ok || refusal.Gate != gate {
		t.Fatalf("got %v, want a refusal by %s", err, gate)
	}
	return *refusal
}

// inBackground runs do, and returns a channel that gets its error.
func inBackground(do func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	return done
}

func TestAMoveWaitsForAWriteBegunBeforeIt(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		hold := b.Server.Hold(emulator.Match{Table: testbed.Source, Method: "MutateRow", Caller: "app"})
		written := inBackground(func() error { return app.Apply(b.Ctx, key, testbed.SetValue("slow")) })
		<-hold.Arrived()
		moved := inBackground(func() error { return b.TryAdvance(tenants.Replicate, "acme") })
		time.Sleep(5 * time.Second)
		if len(moved) > 0 {
			t.Fatal("the move returned while a source-only write was in flight")
		}
		hold.Release()
		b.Must(<-written)
		b.Must(<-moved)
		b.Migrate(tenants.StopWrite, "acme")
		if got := b.Get(app, key); got != "slow" {
			t.Errorf("the acknowledged write was lost: read %q", got)
		}
	})
}

func TestAMoveWaitsOutAWriteOfUnknownOutcome(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app, late := b.App("app"), b.Config.Timing.Settle()-time.Second
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Source, Method: "ReadModifyWriteRow"}, Late: late, Times: 1,
		})
		rmw := bigtable.NewReadModifyWrite()
		rmw.AppendValue("d", "c", []byte("late"))
		if _, err := app.ApplyReadModifyWrite(b.Ctx, key, rmw); err == nil {
			t.Fatal("the write did not fail")
		}
		b.Advance(tenants.Replicate, "acme")
		if got := b.Get(b.Table(testbed.Source), key); got != "late" {
			t.Error("the move was acknowledged before the late write had landed")
		}
	})
}

func TestATargetOutageAtVerifyIsJournalledAndRepaired(t *testing.T) {
	for name, fault := range map[string]emulator.Fault{"refuses": {Err: errDown}, "hangs": {Hang: true}} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
				app := b.App("app")
				b.Migrate(tenants.Verify, "acme")
				b.Sweep("acme")
				fault.Table = testbed.Target
				heal, began := b.Server.Inject(fault), time.Now()
				for i := range 10 {
					b.Set(app, fmt.Sprintf("acme#u%d#p1", i), "new")
				}
				if took := time.Since(began); took > time.Second/2 {
					t.Errorf("ten writes took %v of virtual time", took)
				}
				app.Crash()
				app = b.App("restarted")
				if got := b.Dump(b.Table(testbed.Journal), bigtable.InfiniteRange("")); len(got) != 10 {
					t.Fatalf("the journal has %d rows, want 10", len(got))
				}
				if refusal := wantRefusal(t, b.TryAdvance(tenants.SwitchRead, "acme"),
					"journal"); !strings.Contains(refusal.Reason, "10 rows") {
					t.Errorf("the refusal does not give the figure: %v", refusal)
				}

				heal()
				b.Advance(tenants.SwitchRead, "acme")
				b.Server.Inject(emulator.Fault{
					Match: emulator.Match{Table: testbed.Source}, Err: status.Error(codes.NotFound, "off"),
				})
				for i := range 10 {
					if got := b.Get(app, fmt.Sprintf("acme#u%d#p1", i)); got != "new" {
						t.Errorf("row %d reads %q from the target", i, got)
					}
				}
			})
		})
	}
}

func TestALongTargetOutageKeepsMemoryFlatAndWritesQuick(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.Verify, "acme")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Hang: true})
		padding := strings.Repeat("x", 3500) // long keys fill the queue sooner
		slow, writes := 0, 0
		minutes := func(n int) (heap int64) {
			for end := time.Now().Add(time.Duration(n) * time.Minute); time.Now().Before(end); writes++ {
				began := time.Now()
				b.Set(app, fmt.Sprintf("acme#%d%s#p1", writes, padding), "v")
				if time.Since(began) > 0 {
					slow++
				}
				time.Sleep(20 * time.Millisecond)
			}
			for _, table := range []string{testbed.Source, testbed.Journal} { // the emulator shares the heap
				b.Must(b.Admin.DropAllRows(b.Ctx, table))
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		full := minutes(2)
		// The keys of these minutes are 20 MiB. The queue and a page of the journal come and go.
		if grown := minutes(2) - full; grown > 12<<20 {
			t.Errorf("the heap grew by %d bytes over the second half of the outage", grown)
		}
		if slow > writes/30 {
			t.Errorf("%d of %d writes waited for the target", slow, writes)
		}
	})
}

func TestAStalledSyncDoesNotBringBackADeletedRow(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		first, second := b.App("first"), b.App("second")
		b.Advance(tenants.Replicate, "acme")
		b.Backfill("acme")
		copies := func(req proto.Message) bool { // under copy by a blind replay, and otherwise by a sync
			write, single := req.(interface{ GetRowKey() []byte })
			return single && !meta.IsMarker(string(write.GetRowKey()))
		}
		stalled := b.Server.Hold(emulator.Match{Table: testbed.Target, Caller: "first", When: copies})
		b.Set(first, key, "doomed")
		<-stalled.Arrived()
		// It lands as late as the assumptions allow, and its proxy never tries again.
		time.AfterFunc(b.Config.Timing.Settle()-time.Millisecond, stalled.Release)
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target, Caller: "first"}, Err: status.Error(codes.PermissionDenied, "no"),
		})
		heal := b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target, Caller: "second"}, Err: status.Error(codes.PermissionDenied, "no"),
		})
		b.Delete(second, key)
		synctest.Wait() // its sync has been dropped
		heal()

		b.Migrate(tenants.SwitchRead, "acme")
		<-stalled.Done()
		if got := b.Get(second, key); got != "" {
			t.Errorf("the deleted row is back: %q", got)
		}
	})
}

func TestAStalledScanSurvivesARollbackAndANewBackfill(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		want := b.Fill(30, 2, "acme")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		// A filter lets the scan wait for the target for longer.
		stalled := b.Server.Hold(emulator.Match{Table: testbed.Target,
			Method: "ReadRows", Caller: "app", When: func(m proto.Message) bool {
				req := m.(*pb.ReadRowsRequest)
				return len(req.GetRows().GetRowRanges()) > 0 && req.RowsLimit == 0 // its shadow has a limit
			}})
		var got []string
		scanned := inBackground(func() error {
			return app.ReadRows(b.Ctx, bigtable.PrefixRange("acme#"), func(r bigtable.Row) bool {
				got = append(got, r.Key()+"="+string(r["d"][0].Value))
				return true
			}, bigtable.RowFilter(bigtable.FamilyFilter("d")))
		})
		<-stalled.Arrived()
		b.Rollback(tenants.Pending, "acme")
		// The source holds these only for a backfill that the application never hears of.
		b.Advance(tenants.Replicate, "acme")
		var ghosts []string
		for i := range 30 {
			ghosts = append(ghosts, fmt.Sprintf("acme#u%04d#ghost", i))
			b.Set(b.Table(testbed.Source), ghosts[i], "ghost")
		}
		b.Backfill("acme")
		for _, ghost := range ghosts {
			b.Delete(b.Table(testbed.Source), ghost)
		}
		if len(scanned) > 0 {
			t.Fatal("the scan did not stall for long enough")
		}
		stalled.Release()
		b.Must(<-scanned)
		for i := range want {
			want[i] += "=" + want[i]
		}
		if !slices.Equal(got, want) {
			t.Errorf("the scan returned %d rows, want %d: %q", len(got), len(want), got)
		}
	})
}

func TestTheProxyNeverAppliesAWriteTwice(t *testing.T) {
	sum := bigtable.Family{
		ValueType: bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}},
	}
	testbed.Run(t, testbed.Options{Families: map[string]bigtable.Family{"d": {}, "sum": sum}},
		func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			for i, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead, tenants.StopWrite} {
				b.Migrate(stage, "acme")
				// The set at server time keeps the client itself from retrying.
				add := bigtable.NewMutation()
				add.AddIntToCell("sum", "n", 0, 5)
				add.Set("d", "c", bigtable.ServerTime, nil)
				adds := func(m proto.Message) bool { return strings.Contains(fmt.Sprint(m), "add_to_cell") }
				heal := b.Server.Inject(emulator.Fault{Match: emulator.Match{When: adds}, LoseReply: true})
				if err := app.Apply(b.Ctx, key, add); status.Code(err) != codes.Unavailable {
					t.Fatalf("%s: a lost reply gave %v", stage, err)
				}
				errs, err := app.ApplyBulk(b.Ctx, []string{key, "acme#u2#p1"}, []*bigtable.Mutation{add, add})
				if err != nil || len(errs) != 2 || errs[0] == nil || errs[1] == nil {
					t.Fatalf("%s: a lost bulk reply gave %v and %v, want an error for each entry", stage, err, errs)
				}
				heal()
				time.Sleep(2 * b.Config.Timing.Settle())
				for key, each := range map[string]int{key: 10, "acme#u2#p1": 5} {
					for _, table := range []testbed.Table{app, b.Table(testbed.Target)} {
						r, err := table.ReadRow(b.Ctx, key)
						b.Must(err)
						if got := binary.BigEndian.Uint64(r["sum"][0].Value); got != uint64(each*(i+1)) {
							t.Errorf("%s: %s sums to %d, want %d", stage, key, got, each*(i+1))
						}
					}
				}
			}
		})
}

func TestALostReplyUnderPackIsAnErrorAndNotRetried(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow"}, LoseReply: true, Times: 1,
		})
		rmw := bigtable.NewReadModifyWrite()
		rmw.Increment("e", "n", 1)
		if _, err := app.ApplyReadModifyWrite(b.Ctx, key, rmw); err == nil {
			t.Fatal("a lost reply was reported as success")
		}
		if got := increment(b, app, key); got != 2 {
			t.Errorf("the counter is %d after two increments", got)
		}
	})
}

func TestReadsFallBackAndRollbackIsQuickWhileTheTargetHangs(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 2, "acme")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Hang: true})
		if got := b.Get(app, keys[0]); got != keys[0] || len(b.Dump(app, bigtable.PrefixRange("acme#"))) != len(keys) {
			t.Fatalf("with the target down, a read gave %q", got)
		}
		ctx, cancel := context.WithTimeout(b.Ctx, time.Second)
		defer cancel()
		if err := app.Apply(ctx, keys[0], testbed.SetValue("lost")); err == nil {
			t.Fatal("a write at switch-read succeeded without its intent")
		}
		began := time.Now()
		b.Rollback(tenants.Verify, "acme")
		if took := time.Since(began); took > 3*b.Config.Timing.Poll {
			t.Errorf("the rollback took %v of virtual time", took)
		}
		b.Set(app, keys[0], "kept")
		if got := b.Get(app, keys[0]); got != "kept" {
			t.Errorf("after the rollback the row reads %q", got)
		}
	})
}

func TestAProxyCutOffFromTheControlTableStaysRight(t *testing.T) {
	soonStale := func(cfg *config.Config) { cfg.Timing.MaxStale = 10 * time.Minute }
	eachLayoutWith(t, soonStale, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "acme")
		cut, other := b.App("cut"), b.App("other")
		b.Migrate(tenants.Verify, "acme")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Control, Caller: "cut"}, Err: errDown})
		b.Migrate(tenants.StopWrite, "acme")

		b.Set(other, keys[0], "at home")
		b.Delete(other, keys[1])
		b.Set(cut, keys[3], "from the cautious one")
		increment(b, cut, keys[0])
		if got := increment(b, other, keys[0]); got != 2 || b.Get(cut, keys[0]) != "at home" ||
			b.Get(other, keys[3]) != "from the cautious one" {
			t.Errorf("the two proxies disagree: the counter is %d", got)
		}
		if got, want := b.Dump(cut, bigtable.PrefixRange("acme#")), b.Dump(other,
			bigtable.PrefixRange("acme#")); !slices.Equal(got, want) || len(want) != 3 {
			t.Errorf("the cautious proxy scans %q, the other %q", got, want)
		}

		// It last saw beta pending, and would write to it without intents.
		b.Set(cut, "beta#u1#p1", "source")
		b.Advance(tenants.Replicate, "beta")
		b.Backfill("beta")
		wantRefusal(t, b.TryAdvance(tenants.Verify, "beta"), "members")
		time.Sleep(b.Config.Timing.MaxStale)
		if _, err := cut.ReadRow(b.Ctx, keys[0]); status.Code(err) != codes.FailedPrecondition || cut.Proxy.Ready() == nil {
			t.Errorf("past max_stale a read gave %v", err)
		}
		b.Advance(tenants.Verify, "beta")
	})
}

func TestTheIntentOfACrashedProxyIsWaitedOutOnce(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		doomed, app := b.App("doomed"), b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Sweep("acme")
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow", Caller: "doomed"}, Hang: true,
		})
		increment(b, doomed, key)
		doomed.Crash()
		members, err := b.Driver().Members(b.Ctx)
		b.Must(err)
		for _, m := range members {
			if m.Service == "doomed" {
				wantRefusal(t, b.TryEvict(m.ID), "lease")
			}
		}
		_, err = b.Driver().Advance(b.Ctx, cutover.Move{Tenants: []string{"acme"}, To: tenants.StopWrite, Confirm: "users"})
		b.Must(err)
		if got := increment(b, app, key); got != 2 {
			t.Errorf("the crashed proxy's increment was lost: the counter is %d", got)
		}
	})
}

func TestControlReadsGrowWithNeitherTrafficNorTenants(t *testing.T) {
	// measure restarts a fleet, and counts control reads and calls on the request path.
	measure := func(t *testing.T, tenantCount, requests int) (controlReads, sourceCalls int) {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			names := make([]string, tenantCount)
			for i := range names {
				names[i] = fmt.Sprint("t", i)
			}
			b.Force(tenants.RungVerify, names...)
			before := b.Server.Stats(testbed.Control).Calls["ReadRows"]
			apps := []*testbed.App{b.App("one"), b.App("two"), b.App("three")}
			b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Control}, Latency: 7 * time.Millisecond})
			for i := range requests {
				began := time.Now()
				b.Set(apps[i%3], names[i%tenantCount]+"#u#p", "v")
				b.Get(apps[i%3], names[i%tenantCount]+"#u#p")
				if time.Since(began) > 0 {
					t.Fatal("a request waited for the control table")
				}
				time.Sleep(10*time.Second/time.Duration(requests) + time.Microsecond)
			}
			controlReads, sourceCalls = b.Server.Stats(testbed.Control).Calls["ReadRows"]-
				before, b.Server.Stats(testbed.Source).Calls["MutateRow"]
		})
		return controlReads, sourceCalls
	}
	few, _ := measure(t, 1, 10)
	many, writes := measure(t, 5000, 1000)
	const censuses = 3 // each proxy may ask once in this time what the fleet has shadowed
	if many > few+censuses || writes != 1000 {
		t.Errorf("%d control reads with 5,000 tenants and %d writes, against %d with one tenant and 10", many, writes, few)
	}
}

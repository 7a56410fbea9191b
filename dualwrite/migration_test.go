package dualwrite_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

var errDown = status.Error(codes.Unavailable, "switched off")

// jitter delays every call by up to most, so that requests overlap on virtual time.
func jitter(b *testbed.Bed, seed uint64, most time.Duration) {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(seed, 0))
	b.Server.Intercept(func(emulator.Call) emulator.Fault {
		mu.Lock()
		defer mu.Unlock()
		return emulator.Fault{Latency: time.Duration(rng.Int64N(int64(most)))}
	})
}

// quick shortens the waits between stages, so that a workload runs across all of them cheaply.
func quick(cfg *config.Config) {
	cfg.Timing = config.Timing{Poll: 100 * time.Millisecond, Lease: 2 *
		time.Second, WriteTimeout: 500 * time.Millisecond, Grace: 200 * time.Millisecond, MaxStale: time.Minute}
}

func TestRowsStayLinearizableForwardBackAndForward(t *testing.T) {
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout, Configure: quick}, func(t *testing.T, b *testbed.Bed) {
				b.Fill(20, 3, "acme", "beta", "idle")
				before := b.Dump(b.Table(testbed.Source), bigtable.PrefixRange("acme#u"))
				jitter(b, 1, 4*time.Millisecond)
				var keys []string
				for i := range 12 {
					keys = append(keys, fmt.Sprintf("%s#hot%d#p%d", []string{"acme", "beta"}[i%2], i/2%2, i/4))
				}
				one := b.App("one")
				time.Sleep(b.Config.Timing.Poll / 2) // so that the two see each move at different times
				two := b.App("two")
				load := testbed.StartWorkload(1, keys, 20*time.Millisecond, one, two)

				b.Migrate(tenants.SwitchRead, "acme", "beta")
				time.Sleep(300 * time.Millisecond)
				b.Rollback(tenants.Verify, "acme")
				b.Rollback(tenants.Pending, "beta")
				time.Sleep(300 * time.Millisecond)
				b.Migrate(tenants.SwitchRead, "beta")
				b.Migrate(tenants.SwitchRead, "acme")
				if res := b.Sweep("acme", "beta"); res.Differences() != 0 {
					t.Errorf("the final sweep found differences: %+v", res.Counts)
				}
				b.Advance(tenants.StopWrite, "acme", "beta")
				time.Sleep(300 * time.Millisecond)

				b.Server.Inject(emulator.Fault{
					Match: emulator.Match{Table: testbed.Source}, Err: status.Error(codes.NotFound, "switched off"),
				})
				time.Sleep(500 * time.Millisecond)
				if failures := load.Stop(); len(failures) > 0 {
					t.Fatalf("%d of %d requests failed, first: %v", len(failures), load.Requests(), failures[0])
				}
				if load.Requests() < 1000 {
					t.Errorf("only %d requests ran", load.Requests())
				}
				b.Must(load.Check(one))
				if after := b.Dump(two, bigtable.PrefixRange("acme#u")); !slices.Equal(after, before) {
					t.Errorf("without the source, acme has %d rows, want the %d that it had", len(after), len(before))
				}
			})
		})
	}
}

func TestAHotRowIsSyncedProvenAndHandedOver(t *testing.T) {
	for _, layout := range []config.Layout{testbed.Copy, testbed.Pack} {
		t.Run(layout.Kind, func(t *testing.T) {
			opts := testbed.Options{
				Layout: layout, Configure: quick,
				Families: map[string]bigtable.Family{"d": {}, "e": {GCPolicy: bigtable.MaxVersionsPolicy(1)}},
			}
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				const key = "acme#hot#p1"
				b.Set(b.Table(testbed.Source), key, "old")
				jitter(b, 2, 20*time.Millisecond)
				apps := []*testbed.App{b.App("one"), b.App("two"), b.App("three")}
				stop := make(chan struct{})
				var writers sync.WaitGroup
				var mu sync.Mutex
				var total int64
				for i := range 9 {
					writers.Go(func() {
						for {
							rmw := bigtable.NewReadModifyWrite()
							rmw.Increment("e", "n", 1)
							if _, err := apps[i%3].ApplyReadModifyWrite(b.Ctx, key, rmw); err != nil {
								t.Errorf("increment: %v", err)
								return
							}
							mu.Lock()
							total++
							mu.Unlock()
							select {
							case <-stop:
								return
							default:
							}
						}
					})
				}
				most := 0
				writers.Go(func() {
					for {
						select {
						case <-stop:
							return
						case <-time.After(50 * time.Millisecond):
							most = max(most, intents(b))
							b.Server.Collect()
						}
					}
				})
				b.Migrate(tenants.Verify, "acme")
				if layout.Kind == "copy" { // a cell that no write touches, so that only a whole sync repairs it
					b.Set(b.Table(testbed.Target), key, "corrupt")
				}
				b.Migrate(tenants.StopWrite, "acme")
				time.Sleep(300 * time.Millisecond)
				close(stop)
				writers.Wait()

				if got := increment(b, apps[0], key); got != total+1 || b.Get(apps[1], key) != "old" {
					t.Errorf("the row holds %d and %q after %d increments", got-1, b.Get(apps[1], key), total)
				}
				if most == 0 || most > 300 || intents(b) != 0 {
					t.Errorf("the row had at most %d intents over %d writes, and has %d now", most, total, intents(b))
				}
			})
		})
	}
}

// intents counts the intents on the whole target.
func intents(b *testbed.Bed) (n int) {
	filter := bigtable.RowFilter(bigtable.ColumnRangeFilter("_btm", "i", "j"))
	b.Must(b.Table(testbed.Target).ReadRows(b.Ctx, bigtable.InfiniteRange(""), func(r bigtable.Row) bool {
		n += len(r["_btm"])
		return true
	}, filter))
	return n
}

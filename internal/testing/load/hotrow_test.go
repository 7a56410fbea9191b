package load

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// TestHotRow has 50 proxies write one row 200 times a second, and counts every call until the row is clean again.
func TestHotRow(t *testing.T) {
	const key = "acme#hot#p"
	const gap = time.Second / 200
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Force(tenants.RungSwitchRead, "acme")
		apps := make([]*testbed.App, 50)
		for i := range apps {
			apps[i] = b.App(fmt.Sprint("app", i))
		}
		time.Sleep(2 * b.Config.Timing.Poll)
		var mu sync.Mutex
		latencies := rand.New(rand.NewPCG(1, 1))
		b.Server.Intercept(func(emulator.Call) emulator.Fault {
			mu.Lock()
			defer mu.Unlock()
			return emulator.Fault{Latency: callTime*4/5 + time.Duration(latencies.Int64N(int64(callTime*2/5)))}
		})
		before := dataCalls(b)
		writes := size(600, 6000)
		choices := rand.New(rand.NewPCG(1, 2))
		var running sync.WaitGroup
		for i := range writes {
			app := apps[choices.IntN(len(apps))]
			running.Go(func() {
				if err := app.Apply(b.Ctx, key, testbed.SetValue(fmt.Sprint(i))); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(gap)
		}
		running.Wait()

		stopped := time.Now()
		intents := bigtable.RowFilter(bigtable.ColumnRangeFilter(meta.Family, "i", "j"))
		for dirty := true; dirty && time.Since(stopped) < time.Minute; time.Sleep(100 * time.Millisecond) {
			dirty = len(b.Dump(b.Table(testbed.Target), bigtable.SingleRow(key), intents)) > 0
			before++ // that read was this test's
		}
		atMost(t, "Calls for a write to one hot row from 50 proxies", float64(dataCalls(b)-before)/float64(writes), 6)
		atMost(t, "From its last write until it is clean", time.Since(stopped), b.Config.Timing.WriteTimeout)
		if source, target := b.Get(b.Table(testbed.Source), key), b.Get(b.Table(testbed.Target), key); source != target {
			t.Errorf("the source has %q, and the target %q", source, target)
		}
	})
}

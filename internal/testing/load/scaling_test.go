package load

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// backfillSpeed returns the rows a second of a whole backfill with default batches, at 20 ms a call.
func backfillSpeed(t *testing.T, workers, rowsEach, rowBytes int) (speed float64) {
	keys := make([]string, workers*rowsEach)
	for i := range keys {
		keys[i] = fmt.Sprintf("acme#u%07d#p", i)
	}
	opts := testbed.Options{Prepare: func(b *testbed.Bed) { storeRows(b, keys, strings.Repeat("v", rowBytes)) }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Force(tenants.RungReplicate, "acme")
		defer b.Server.Inject(emulator.Fault{Latency: 20 * time.Millisecond})()
		res, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"acme"}, Workers: workers})
		if err != nil || res.Copied != int64(len(keys)) {
			t.Fatalf("copied %d rows of %d: %v", res.Copied, len(keys), err)
		}
		speed = float64(res.Copied) / res.Elapsed.Seconds()
	})
	return speed
}

func TestBackfillScalesWithDefaultBatches(t *testing.T) {
	rowsEach, rowBytes := size(3000, 60_000), size(10, 1000)
	one := backfillSpeed(t, 1, rowsEach, rowBytes)
	eight := backfillSpeed(t, 8, rowsEach, rowBytes)
	measured(t, "Backfill with default batches at 20 ms a call, 1 worker, rows a second", one)
	atLeast(t, "The same with 8 workers, share of linear", eight/one/8, 0.9)
}

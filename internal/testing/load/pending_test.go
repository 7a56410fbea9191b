package load

import (
	"context"
	"fmt"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// TestAPendingBulkWriteIsAsOnAPlainTable gives a large bulk write barely the time of one call.
func TestAPendingBulkWriteIsAsOnAPlainTable(t *testing.T) {
	for client, attempt := range map[string]bulkAttempt{"the stock client": withStockClient, "raw gRPC": withRawGRPC} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			var keys []string
			for i := range size(1100, 30_000) {
				keys = append(keys, fmt.Sprintf("acme#u%d#p", i))
			}
			slowCalls(b)
			before := calls(b, testbed.Source)
			ctx, cancel := context.WithTimeout(b.Ctx, callTime*21/20)
			defer cancel()
			left := attempt(ctx, b, app, keys)
			what := fmt.Sprintf("Bulk write of %d at `pending`, by %s", len(keys), client)
			atMost(t, what+": entries that failed", len(left), 0)
			atMost(t, what+": calls", calls(b, testbed.Source)-before, 1)
		})
	}
}

package load

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// dirtyRows counts the target rows under a prefix that have an intent.
func dirtyRows(b *testbed.Bed, prefix string) (n int) {
	intents := bigtable.RowFilter(bigtable.ColumnRangeFilter(meta.Family, "i", "j"))
	count := func(bigtable.Row) bool {
		n++
		return true
	}
	b.Must(b.Table(testbed.Target).ReadRows(b.Ctx, bigtable.PrefixRange(prefix), count, intents))
	return n
}

func userKey(tenant string, i int) string { return fmt.Sprintf("%s#u%06d#p", tenant, i) }

// writeBulk writes a tenant's first n rows in one request.
func writeBulk(b *testbed.Bed, app *testbed.App, tenant string, n int, mutation func(i int) *bigtable.Mutation) {
	keys := make([]string, n)
	muts := make([]*bigtable.Mutation, n)
	for i := range n {
		keys[i] = userKey(tenant, i)
		muts[i] = mutation(i)
	}
	if errs, err := app.ApplyBulk(b.Ctx, keys, muts); err != nil || errs != nil {
		b.T.Fatal("the bulk write failed:", err, slices.Compact(errs))
	}
}

func oneCell(int) *bigtable.Mutation { return testbed.SetValue("new") }

// newColumns returns writes of 20 columns that no other write has.
func newColumns(at bigtable.Timestamp) func(int) *bigtable.Mutation {
	return func(i int) *bigtable.Mutation {
		mut := bigtable.NewMutation()
		for j := range 20 {
			mut.Set("d", fmt.Sprint("c", i, "_", j), at, []byte("v"))
		}
		return mut
	}
}

// expectCopied checks that a tenant's rows read the same through the proxy as in the source.
func expectCopied(b *testbed.Bed, app *testbed.App, tenant string) {
	rows := bigtable.PrefixRange(tenant + "#")
	if !slices.Equal(b.Dump(app, rows), b.Dump(b.Table(testbed.Source), rows)) {
		b.T.Errorf("the rows of %s differ from the source's", tenant)
	}
}

func TestSyncCeiling(t *testing.T) {
	stamps := map[string]bigtable.Timestamp{"client timestamps": 1000, "server time": bigtable.ServerTime}
	cases := size(
		[]string{"copy, server time"},
		[]string{"copy, client timestamps", "copy, server time", "pack, client timestamps", "pack, server time"},
	)
	for _, c := range cases {
		layout, stamp, _ := strings.Cut(c, ", ")
		testbed.Run(t, testbed.Options{Layout: testbed.Ordered[layout]}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Force(tenants.RungSwitchRead, "acme")
			time.Sleep(2 * b.Config.Timing.Poll)
			slowCalls(b)
			rows := size(768, 4000)
			writeBulk(b, app, "acme", rows, newColumns(stamps[stamp]))
			began := time.Now()
			for b.Server.Stats(testbed.Target).Calls["CheckAndMutateRow"] < rows && time.Since(began) < time.Minute {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(callTime) // the last has only begun
			rate := float64(rows) / time.Since(began).Seconds()
			atLeast(t, fmt.Sprintf("Rows synced a second, of 20 new columns each, `%s`, %s", layout, stamp), rate, 15000)
			if left := dirtyRows(b, "acme#"); left > 0 {
				t.Errorf("%d rows are still dirty", left)
			}
			expectCopied(b, app, "acme")
		})
	}
}

// TestSyncsGoOnWhenEveryCallIsSlow guards against taking a slow target for one that hangs.
func TestSyncsGoOnWhenEveryCallIsSlow(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Force(tenants.RungSwitchRead, "acme")
		time.Sleep(2 * b.Config.Timing.Poll)
		b.Server.Inject(emulator.Fault{Latency: 300 * time.Millisecond})
		rows := size(500, 4000)
		writeBulk(b, app, "acme", rows, oneCell)
		began := time.Now()
		for dirtyRows(b, "acme#") > 0 && time.Since(began) < time.Minute {
			time.Sleep(time.Second)
		}
		rate := float64(rows) / time.Since(began).Seconds()
		atLeast(t, "Rows synced a second, at 300 ms a call", rate, size(60.0, 200))
	})
}

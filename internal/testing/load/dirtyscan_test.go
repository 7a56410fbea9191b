package load

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// TestDirtyScan scans rows of which two in three are dirty: changed, deleted or new.
func TestDirtyScan(t *testing.T) {
	for _, layout := range size([]string{"pack"}, []string{"copy", "pack"}) {
		testbed.Run(t, testbed.Options{Layout: testbed.Ordered[layout]}, func(t *testing.T, b *testbed.Bed) {
			dirty := size(400, 14000)
			app := b.App("app")
			b.Force(tenants.RungSwitchRead, "acme")
			time.Sleep(2 * b.Config.Timing.Poll)
			writeBulk(b, app, "acme", dirty, func(int) *bigtable.Mutation { return testbed.SetValue("old") })
			time.Sleep(time.Second)
			b.Server.Inject(emulator.Fault{Match: syncsOf(""), Hang: true})
			var keys []string
			var muts []*bigtable.Mutation
			for i := range dirty * 3 / 2 {
				mut := testbed.SetValue(fmt.Sprint("new", i))
				if i%10 == 0 {
					mut = bigtable.NewMutation()
					mut.DeleteRow()
				}
				if i%3 != 2 {
					keys = append(keys, userKey("acme", i))
					muts = append(muts, mut)
				}
			}
			if errs, err := app.ApplyBulk(b.Ctx, keys, muts); err != nil || errs != nil {
				t.Fatal(err, errs)
			}
			time.Sleep(time.Second)
			slowCalls(b)
			last := bigtable.RowFilter(bigtable.ValueFilter(fmt.Sprint("new", dirty*3/2-2)))
			var worst time.Duration
			for name, opts := range map[string][]bigtable.ReadOption{
				"plain":            nil,
				"reversed":         {bigtable.ReverseScan()},
				"limited":          {bigtable.LimitRows(150)},
				"filtered":         {bigtable.RowFilter(bigtable.ValueFilter("old|.*7"))},
				"one row, at last": {last, bigtable.LimitRows(1)},
			} {
				began := time.Now()
				got := b.Dump(app, bigtable.PrefixRange("acme#"), opts...)
				worst = max(worst, time.Since(began))
				want := b.Dump(b.Table(testbed.Source), bigtable.PrefixRange("acme#"), opts...)
				if len(want) == 0 || !slices.Equal(got, want) {
					t.Errorf("%s: the scan's %d rows are not the source's %d", name, len(got), len(want))
				}
			}
			what := fmt.Sprintf("The slowest scan over %d dirty rows, `%s`", dirty, layout)
			atMost(t, what, worst, size(200*time.Millisecond, 2*time.Second))

			time.Sleep(time.Second) // for the shadow reads
			before := b.Server.Stats(testbed.Source).RowsRead
			b.Dump(app, bigtable.PrefixRange("acme#"), bigtable.LimitRows(3))
			if read := b.Server.Stats(testbed.Source).RowsRead - before; read > 2*3 { // once more for its shadow
				t.Errorf("a scan limited to 3 rows read %d in the source", read)
			}
		})
	}
}

// TestCautiousScan scans rows that have yet to be backfilled, through a proxy that has lost the control table.
func TestCautiousScan(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		rows := len(b.Fill(size(400, 14000), 1, "acme"))
		b.Force(tenants.RungReplicate, "acme")
		app := b.App("app")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "app", Table: testbed.Control}, Hang: true})
		time.Sleep(2 * b.Config.Timing.Lease)
		slowCalls(b)
		began := time.Now()
		expectCopied(b, app, "acme")
		what := fmt.Sprintf("A cautious scan over %d rows that the target lacks", rows)
		atMost(t, what, time.Since(began), size(200*time.Millisecond, 2*time.Second))
	})
}

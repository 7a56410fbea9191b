package conformance

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func liveHeap() int64 {
	synctest.Wait() // for the shadow read, which holds the first few megabytes of the scan for a moment
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only moves pooled buffers to a victim cache
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestLongScanStreams(t *testing.T) {
	const rowsEach, rowBytes, bound = 100, 48 << 10, 5 << 20
	names, value := []string{"a", "b", "c", "d"}, strings.Repeat("v", rowBytes)
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				for _, tenant := range names {
					for i := range rowsEach {
						b.Set(b.Table(testbed.Source), fmt.Sprintf("%s#%04d#1", tenant, i), value)
					}
				}
				app := b.App("app")
				b.Force(tenants.RungReplicate, "a", "c")
				b.Backfill("a", "c")
				b.Force(tenants.RungSwitchRead, "a", "c")
				b.Force(tenants.RungStopWrite, "c")

				before, rows, last := liveHeap(), 0, ""
				b.Must(app.ReadRows(b.Ctx, bigtable.InfiniteRange(""), func(r bigtable.Row) bool {
					if r.Key() <= last || string(r["d"][0].Value) != value {
						t.Errorf("row %q, after %q, is out of order or has another value", r.Key(), last)
					}
					if rows%130 == 0 {
						if held := liveHeap() - before; held > bound {
							t.Errorf("at row %d, a scan of %d MB holds %d bytes", rows, len(names)*rowsEach*rowBytes>>20, held)
						}
					}
					rows, last = rows+1, r.Key()
					return !t.Failed()
				}))
				if rows != len(names)*rowsEach {
					t.Errorf("the scan returned %d rows", rows)
				}
			})
		})
	}
}

func TestUnorderedRangeIsRefusedAtStopWrite(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Reordered}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(3, 2, "a")
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "a")
		if got := b.Dump(app, bigtable.PrefixRange("a#")); len(got) != 6 {
			t.Errorf("at switch-read the source should serve the range, but it has %d rows", len(got))
		}
		b.Force(tenants.RungStopWrite, "a")
		err := app.ReadRows(b.Ctx, bigtable.PrefixRange("a#"), func(r bigtable.Row) bool {
			t.Errorf("got row %q", r.Key())
			return true
		})
		if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), "source key order") {
			t.Errorf("a tenant's range: %v", err)
		}
		if got := b.Dump(app, bigtable.PrefixRange("a#u0001#")); len(got) != 2 {
			t.Errorf("one user's range has %d rows", len(got))
		}
	})
}

// The sample is the one filter whose answer cannot be compared.
func TestRowSample(t *testing.T) {
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				b.Fill(20, 20, "a")
				app := b.App("app")
				b.Migrate(tenants.StopWrite, "a")
				// Eight standard deviations either way. Sampling twice would give about 100.
				if n := len(b.Dump(app, bigtable.PrefixRange("a#"), bigtable.RowFilter(bigtable.RowSampleFilter(0.5)))); n < 120 ||
					n > 280 {
					t.Errorf("half of 400 rows came to %d", n)
				}
			})
		})
	}
}

func TestPackCollectsGarbageItself(t *testing.T) {
	run(t, scenario{layout: testbed.Pack, gc: true}, 1, func(w *world) {
		proxy := w.startProxy(w.as("proxy"))
		w.Migrate(tenants.StopWrite, "a")
		write := &pb.MutateRowRequest{TableName: tableName, RowKey: []byte("a#u#1")}
		for _, timestamp := range timestamps {
			write.Mutations = append(write.Mutations, setCell("d", "a", timestamp, "x"), setCell("e", "a", timestamp, "x"))
		}
		w.send(proxy, write)
		time.Sleep(time.Minute)
		whole := &pb.ReadRowsRequest{TableName: tableName}
		w.compare(proxy, whole, w.oracle.do(&pb.ReadRowsRequest{TableName: tableName, Filter: uncollected}), proxy.do(whole))
	})
}

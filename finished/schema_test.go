package finished_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

const key = "acme#u0000#p00"

func TestFamiliesChangeUnderTraffic(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		b.Must(b.Admin.UpdateTableWithDeletionProtection(b.Ctx, testbed.Target, bigtable.Protected))
		one, two, table := b.Translator("one"), b.Translator("two"), b.Finished()
		traffic := testbed.StartWorkload(1, []string{"acme#u0000#w", "acme#u0000#x"}, 3*time.Second, one, two)
		change := func(changed finished.Changed, err error) {
			t.Helper()
			if err != nil || len(changed.Done) != 1 {
				t.Fatalf("the change gave %+v, %v", changed, err)
			}
		}
		if err := put(b, one, key, "x", "early", 0); grpcstatus.Code(err) != codes.NotFound {
			t.Errorf("a write to a family that is yet to come gave %v", err)
		}
		change(table.AddFamily(b.Ctx, "x", row.GCRule{MaxVersions: 1}, finished.Options{}))
		b.Must(put(b, one, key, "x", "first", 0))
		b.Must(put(b, two, "acme#u0000#w", "x", "beside the traffic", 0))
		wantColumns(b, two, key, "x", "first")

		change(table.SetGC(b.Ctx, "t", row.GCRule{MaxAge: 90 * day}, finished.Options{}))
		b.Must(put(b, one, key, "t", "60 days", 60*day))
		b.Must(put(b, two, key, "t", "today", 0))
		b.Server.Collect()
		wantColumns(b, one, key, "t", "60 days", "today")

		change(table.SetGC(b.Ctx, "t", row.GCRule{MaxAge: day}, confirmed))
		b.Server.Collect()
		wantColumns(b, two, key, "t", "today")

		_, err := table.DropFamily(b.Ctx, "x", finished.Options{})
		wantRefusal(t, err, tenants.GateConfirm, "removes data of family x")
		change(table.DropFamily(b.Ctx, "x", confirmed))
		if err := put(b, two, key, "x", "late", 0); grpcstatus.Code(err) != codes.NotFound {
			t.Errorf("a write to a dropped family gave %v", err)
		}
		stored := strings.Join(b.Dump(b.Table(testbed.Target), everything), "")
		if strings.Contains(stored, "value of first") {
			t.Error("the dropped family's bytes are still stored")
		}
		if changed, err := table.DropFamily(b.Ctx, "x", finished.Options{}); err != nil || len(changed.Done) > 0 {
			t.Errorf("the same drop again gave %+v, %v", changed, err)
		}
		change(table.AddFamily(b.Ctx, "x", row.GCRule{}, finished.Options{}))
		wantColumns(b, b.Translator("three"), key, "x")
		wantColumns(b, one, key, "d", "c")

		if failures := traffic.Stop(); len(failures) > 0 {
			t.Errorf("requests failed: %v", failures)
		}
		b.Must(traffic.Check(two))
		info, err := b.Admin.TableInfo(b.Ctx, testbed.Target)
		if err != nil || info.DeletionProtection != bigtable.Protected {
			t.Errorf("the table has lost its protection: %v", err)
		}
		if found := findings(b, b.FinishedAs("doctor")); found != "" {
			t.Errorf("doctor finds %s", found)
		}
	})
}

func TestExpiredCellsComeBackOnlyIfAskedFor(t *testing.T) {
	for _, revive := range []bool{false, true} {
		run(t, testbed.PackV1, func(t *testing.T, b *testbed.Bed) {
			app := b.Translator("app")
			b.Must(put(b, app, key, "t", "expired", 30*day-time.Minute))
			b.Must(put(b, app, key, "t", "live", 0))
			time.Sleep(2 * time.Minute)
			changed, err := b.Finished().SetGC(b.Ctx, "t", row.GCRule{}, finished.Options{Revive: revive})
			b.Must(err)
			want, purged := []string{"live"}, int64(1)
			if revive {
				want, purged = []string{"expired", "live"}, 0
			}
			wantColumns(b, app, key, "t", want...)
			if changed.Purged != purged {
				t.Errorf("%d rows were purged, want %d", changed.Purged, purged)
			}
		})
	}
}

func TestAnInterruptedChangeIsEndedOrGivesWay(t *testing.T) {
	run(t, testbed.PackV1, func(t *testing.T, b *testbed.Bed) {
		table := b.Finished()
		short, cancel := context.WithTimeout(b.Ctx, time.Second)
		defer cancel()
		if _, err := table.AddFamily(short, "x", row.GCRule{}, finished.Options{}); err == nil {
			t.Fatal("the change did not wait for translators")
		}
		if found := findings(b, b.FinishedAs("doctor")); !strings.Contains(found, "schema add-family x` again") {
			t.Errorf("doctor finds %q", found)
		}
		changed, err := table.AddFamily(b.Ctx, "y", row.GCRule{}, finished.Options{})
		if got := fmt.Sprint(changed.Done, err); got != "[add-family x add-family y] <nil>" {
			t.Errorf("the next change gave %s", got)
		}

		denied := grpcstatus.Error(codes.PermissionDenied, "no scans")
		allow := b.Server.Inject(emulator.Fault{Match: emulator.Match{Method: "SampleRowKeys"}, Err: denied})
		if _, err := table.SetGC(b.Ctx, "t", row.GCRule{}, finished.Options{}); err == nil {
			t.Fatal("the rule was relaxed without a purge")
		}
		allow()
		changed, err = table.SetGC(b.Ctx, "t", row.GCRule{MaxAge: 30 * day}, finished.Options{})
		if got := fmt.Sprint(changed.Done, err); got != "[set-gc t 'maxage=30d'] <nil>" {
			t.Errorf("calling it off gave %s", got)
		}
	})
}

func TestTranslatorsReadTheMarkerSeldomAndServeWithoutIt(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		b.Finish()
		app := b.Translator("app")
		var reads, writes atomic.Int64
		stop := b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if c.Method == "ReadRows" {
				reads.Add(1)
			} else {
				writes.Add(1)
			}
			return emulator.Fault{}
		})
		time.Sleep(10 * time.Minute)
		stop()
		t.Logf("a thousand idle translators would read the marker's row %d times a second", reads.Load()*1000/600)
		if reads.Load() > 120 || writes.Load() > 0 {
			t.Errorf("an idle translator made %d reads and %d writes in ten minutes", reads.Load(), writes.Load())
		}

		b.Server.Inject(emulator.Fault{Match: emulator.Match{When: testbed.ReadsMarker}, Hang: true})
		for range 100 {
			time.Sleep(1700 * time.Millisecond)
			began := time.Now()
			b.Set(app, key, "served")
			if got := b.Get(app, key); got != "served" || time.Since(began) > 0 {
				t.Fatalf("without the marker a read gave %q after %v", got, time.Since(began))
			}
		}
		b.Must(app.Proxy.Ready())
	})
}

func TestAPurgeGoesOnFromItsCheckpoint(t *testing.T) {
	opts := options(testbed.Pack)
	opts.Prepare = func(b *testbed.Bed) {
		splits := &bigtable.TableConf{TableID: testbed.Target}
		for user := range 10 {
			splits.SplitKeys = append(splits.SplitKeys, fmt.Sprintf("acme#u%d#", user))
		}
		b.Must(b.Admin.CreateTableFromConf(b.Ctx, splits))
	}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Finish()
		app, table := b.Translator("app"), b.Finished()
		for user := range 10 {
			b.Must(put(b, app, fmt.Sprintf("acme#u%d#p", user), "t", "expired", 30*day-time.Second))
		}
		time.Sleep(5 * time.Second)
		scansOf := func(start string) emulator.Match {
			return emulator.Match{Caller: "schema", When: func(req proto.Message) bool {
				read, _ := req.(*pb.ReadRowsRequest)
				ranges := read.GetRows().GetRowRanges()
				return len(ranges) > 0 && string(ranges[0].GetStartKeyClosed()) == start
			}}
		}
		denied := grpcstatus.Error(codes.PermissionDenied, "not this tablet")
		allow := b.Server.Inject(emulator.Fault{Match: scansOf("acme#u8#"), Err: denied})
		first, err := table.SetGC(b.Ctx, "t", row.GCRule{}, finished.Options{Workers: 1})
		if err == nil {
			t.Fatal("the rule was relaxed although a tablet was not purged")
		}
		allow()
		b.Server.Inject(emulator.Fault{Match: scansOf("acme#u1#"), Err: denied})
		second, err := table.SetGC(b.Ctx, "t", row.GCRule{}, finished.Options{Workers: 1})
		b.Must(err)
		if left := b.Dump(app, everything); len(left) > 0 || first.Purged+second.Purged != 10 {
			t.Errorf("after purges of %d and %d rows, these came back: %q", first.Purged, second.Purged, left)
		}
	})
}

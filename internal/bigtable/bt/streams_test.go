package bt_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// leaveOpen opens more scanners than a connection has streams, and does not read them.
func leaveOpen(b *testbed.Bed, table *bt.Table) {
	for range 120 {
		b.T.Cleanup(table.Scan(b.Ctx, bt.Read{Ranges: everything}).Close)
	}
}

func TestAScanThatReadsInPagesMissesNothing(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		leaveOpen(b, table)
		keys := b.Fill(3000, 1, "acme")
		for _, key := range keys[1500:1510] { // these do not fit a page
			b.Set(b.Table(testbed.Source), key, strings.Repeat("v", 300<<10))
		}
		for name, test := range map[string]struct {
			read bt.Read
			want []string
		}{
			"range":     {bt.Read{Ranges: everything}, keys},
			"keys":      {bt.Read{Ranges: bt.Points(keys[1000:2000])}, keys[1000:2000]},
			"paged":     {bt.Read{Ranges: everything, ReadOptions: bt.ReadOptions{Page: 100}}, keys},
			"selective": {bt.Read{Ranges: everything, Filter: bt.ValueIs([]byte(keys[1400]))}, keys[1400:1401]},
		} {
			for _, test.read.Reversed = range []bool{false, true} {
				test.read.Retry = true
				b.Server.Inject(emulator.Fault{AfterRows: 50, Times: 2})
				got, _, err := keysFrom(table.Scan(b.Ctx, test.read))
				if test.read.Reversed {
					slices.Reverse(got)
				}
				if err != nil || !slices.Equal(got, test.want) {
					t.Errorf("%s, reversed %v: got %d of %d rows (%v)",
						name, test.read.Reversed, len(got), len(test.want), err)
				}
			}
		}
	})
}

func TestWritesAndPointReadsPassScansThatHang(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		heal := b.Server.Inject(emulator.Fault{Match: emulator.Match{When: readsARange}, Hang: true})
		defer heal()
		leaveOpen(b, table)
		ctx, cancel := context.WithTimeout(b.Ctx, time.Second)
		defer cancel()
		b.Must(table.Mutate(ctx, "k", bt.Set("d", nil, 0, nil)))
		found, err := table.Row(ctx, "k", nil)
		b.Must(err)
		keys, _, err := keysFrom(table.Scan(ctx, bt.Read{Ranges: bt.Points([]string{"j", "k"})}))
		if err != nil || len(found.Cells) != 1 || !slices.Equal(keys, []string{"k"}) {
			t.Errorf("got %v and %q (%v)", found, keys, err)
		}
	})
}

func readsARange(req proto.Message) bool {
	read, _ := req.(*pb.ReadRowsRequest)
	return len(read.GetRows().GetRowRanges()) > 0
}

func TestAbandonedScannersGiveBackTheirStreams(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		b.Fill(1000, 1, "acme")
		ctx, cancel := context.WithCancel(b.Ctx)
		for range 120 {
			table.Scan(ctx, bt.Read{Ranges: everything})
		}
		cancel()
		synctest.Wait()
		before := b.Server.Stats(testbed.Source).Calls["ReadRows"]
		b.Must(table.Each(b.Ctx, bt.Read{Ranges: everything}, func(row.Row) error { return nil }))
		if calls := b.Server.Stats(testbed.Source).Calls["ReadRows"] - before; calls != 1 {
			t.Errorf("a scan on a free connection made %d requests", calls)
		}
	})
}

// Every table of every process is reached through one connection, which is the worst case.
func TestEightScansOf256SaltsEndAndLetWritesThrough(t *testing.T) {
	salts := config.Layout{Kind: "copy", Key: "{hash(user)%256}#{tenant}#{user}#{period}"}
	testbed.Run(t, testbed.Options{Layout: salts}, func(t *testing.T, b *testbed.Bed) {
		shared := b.Server.Conn("")
		b.Config.Dial = func(context.Context, config.Table) (grpc.ClientConnInterface, error) { return shared, nil }
		keys := b.Fill(1000, 1, "acme")
		app := b.AppWith(b.Config)
		b.Migrate(tenants.SwitchRead, "acme")
		sourceRows := b.Server.Stats(testbed.Source).RowsRead

		ctx, cancel := context.WithTimeout(b.Ctx, time.Minute)
		defer cancel()
		var scans sync.WaitGroup
		for range 8 {
			scans.Go(func() {
				var got []string
				err := app.ReadRows(ctx, bigtable.PrefixRange("acme#"), func(r bigtable.Row) bool {
					got = append(got, r.Key())
					time.Sleep(time.Millisecond) // a slow reader, so that the scans stay open
					return true
				})
				if err != nil || !slices.Equal(got, keys) {
					t.Errorf("a scan got %d of %d rows (%v)", len(got), len(keys), err)
				}
			})
		}
		time.Sleep(10 * time.Millisecond)
		began := time.Now()
		for i := range 20 {
			b.Set(app, keys[i], fmt.Sprint(i))
		}
		if waited := time.Since(began); waited > 500*time.Millisecond {
			t.Errorf("the writes waited %v of virtual time, for the scans to end", waited)
		}
		scans.Wait()
		if fromSource := b.Server.Stats(testbed.Source).RowsRead - sourceRows; fromSource >= len(keys) {
			t.Errorf("the scans fell back to the source for %d rows", fromSource)
		}
	})
}

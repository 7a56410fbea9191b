package dualwrite_test

import (
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestReadsFromTheTargetCarryStatistics(t *testing.T) {
	for name, layout := range testbed.Ordered {
		testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
			keys, app := b.Fill(3, 2, "acme"), b.App("app")
			for _, stage := range tenants.Stages() {
				b.Migrate(stage, "*")
				for _, read := range []struct {
					rows           bigtable.RowSet
					opt            bigtable.ReadOption
					returned, seen int64
				}{
					{bigtable.RowList{keys[0]}, bigtable.LimitRows(5), 1, 1},
					{bigtable.RowList{"acme#absent#p"}, bigtable.LimitRows(5), 0, 0},
					{bigtable.PrefixRange("acme#"), bigtable.LimitRows(2), 2, 2},
					{bigtable.PrefixRange("acme#"), bigtable.RowFilter(bigtable.ValueFilter(keys[3])), 1, 3},
				} {
					var got []bigtable.ReadIterationStats
					b.Dump(app, read.rows, read.opt, bigtable.WithFullReadStats(func(s *bigtable.FullReadStats) {
						got = append(got, s.ReadIterationStats)
					}))
					if len(got) != 1 || got[0].RowsReturnedCount != read.returned ||
						got[0].CellsReturnedCount != read.returned || got[0].RowsSeenCount < read.seen {
						t.Errorf("%s at %s: %v gives %+v", name, stage, read.rows, got)
					}
				}
			}
		})
	}
}

// heartbeats scans for the last of keys, and returns the heartbeats that come before it.
func heartbeats(b *testbed.Bed, app *testbed.App, keys []string, flags *pb.FeatureFlags) (beats []string) {
	b.T.Helper()
	wire, err := proto.Marshal(flags)
	b.Must(err)
	conn, err := app.Proxy.Conn()
	b.Must(err)
	ctx := metadata.AppendToOutgoingContext(b.Ctx, "bigtable-features", base64.URLEncoding.EncodeToString(wire))
	stream, err := pb.NewBigtableClient(conn).ReadRows(ctx, &pb.ReadRowsRequest{
		TableName: b.Config.Source.Name(), Filter: bt.ValueIs([]byte(keys[len(keys)-1])),
	})
	b.Must(err)
	for {
		res, err := stream.Recv()
		b.Must(err)
		if len(res.Chunks) > 0 {
			return beats
		}
		beats = append(beats, string(res.LastScannedRowKey))
	}
}

func TestHeartbeatsArePassedOnToCallersThatTakeThem(t *testing.T) {
	for name, layout := range testbed.Ordered {
		testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
			rows := 1500 // a scan beats once it has passed over a thousand
			if name == "salted" {
				rows *= 4
			}
			keys, app := b.Fill(rows, 1, "acme"), b.App("app")
			for _, rung := range []tenants.Rung{tenants.RungReplicate, tenants.RungStopWrite} {
				b.Force(rung, "*")
				if rung == tenants.RungReplicate {
					b.Backfill("*")
				}
				remove := b.Server.Inject(emulator.Fault{RowLatency: 5 * time.Millisecond})
				beats := heartbeats(b, app, keys, &pb.FeatureFlags{LastScannedRowResponses: true})
				if len(beats) == 0 || !slices.IsSorted(beats) || !slices.Contains(keys[:len(keys)-1], beats[len(beats)-1]) {
					t.Errorf("%s at rung %d: the heartbeats are %q", name, rung, beats)
				}
				if beats := heartbeats(b, app, keys, &pb.FeatureFlags{}); len(beats) > 0 {
					t.Errorf("%s at rung %d: a caller that takes none got %q", name, rung, beats)
				}
				remove()
			}
		})
	}
}

func TestProxiesSeldomWriteTheSeriesAndItMissesNothing(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys, one, two := b.Fill(1, 1, "acme"), b.App("one"), b.App("two")
		b.Migrate(tenants.Verify, "acme")
		b.Sweep("acme")
		began := time.Now()
		var writes atomic.Int64
		b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if req, ok := c.Request.(*pb.MutateRowRequest); ok && strings.Contains(string(req.RowKey), "series/") {
				writes.Add(1)
			}
			return emulator.Fault{}
		})
		for range 180 {
			b.Get(one, keys[0])
			b.Get(two, keys[0])
			time.Sleep(b.Config.Timing.Poll)
		}
		b.Must(errors.Join(one.Proxy.Close(b.Ctx), two.Proxy.Close(b.Ctx)))
		samples, err := b.Driver().Timeline(b.Ctx, began.Add(-time.Minute), 1)
		if err != nil || len(samples) != 1 || samples[0].Compared != 360 || writes.Load() > 8 {
			t.Errorf("%d writes gave the timeline %+v (%v)", writes.Load(), samples, err)
		}
	})
}

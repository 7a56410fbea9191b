package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// bulkAttempt makes one attempt at a bulk write, and returns the keys that it was not told were stored.
type bulkAttempt func(ctx context.Context, b *testbed.Bed, app *testbed.App, keys []string) (left []string)

func withStockClient(ctx context.Context, b *testbed.Bed, app *testbed.App, keys []string) (left []string) {
	errs, err := app.ApplyBulk(ctx, keys, slices.Repeat([]*bigtable.Mutation{testbed.SetValue("new")}, len(keys)))
	b.Must(err)
	for i, err := range errs {
		if err != nil {
			left = append(left, keys[i])
		}
	}
	return left
}

func withRawGRPC(ctx context.Context, b *testbed.Bed, app *testbed.App, keys []string) (left []string) {
	conn, err := app.Proxy.Conn()
	b.Must(err)
	req := &pb.MutateRowsRequest{TableName: b.Config.Source.Name()}
	set := []*pb.Mutation{bt.Set("d", []byte("c"), 1000, []byte("new"))}
	for _, key := range keys {
		req.Entries = append(req.Entries, &pb.MutateRowsRequest_Entry{RowKey: []byte(key), Mutations: set})
	}
	stream, err := pb.NewBigtableClient(conn).MutateRows(ctx, req)
	b.Must(err)
	for answered := 0; ; {
		res, err := stream.Recv()
		if errors.Is(err, io.EOF) && answered == len(keys) {
			return left
		}
		b.Must(errors.Join(err, ctx.Err()))
		answered += len(res.Entries)
		for _, e := range res.Entries {
			switch code := codes.Code(e.Status.Code); code {
			case codes.OK:
			case codes.DeadlineExceeded: // which clients retry
				left = append(left, keys[e.Index])
			default:
				b.T.Fatalf("entry %d has %v", e.Index, e.Status)
			}
		}
	}
}

// TestBulkWriteThatRunsOutOfTime gives each attempt too little time for all its entries, and tries the rest again.
func TestBulkWriteThatRunsOutOfTime(t *testing.T) {
	stock, raw := "the stock client", "raw gRPC"
	attempts := map[string]bulkAttempt{stock: withStockClient, raw: withRawGRPC}
	for _, c := range []struct {
		layout, client string
		rung           tenants.Rung
		timeout        time.Duration
		entries        int
	}{
		{"copy", stock, tenants.RungReplicate, callTime * 3 / 2, 4100},
		{"copy", raw, tenants.RungReplicate, callTime * 3 / 2, 4100},
		{"copy", stock, tenants.RungSwitchRead, callTime * 3, 4100},
		{"copy", raw, tenants.RungStopWrite, callTime * 5, 4100},
		{"pack", stock, tenants.RungStopWrite, callTime * 5, 150},
	} {
		testbed.Run(t, testbed.Options{Layout: testbed.Ordered[c.layout]}, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Force(c.rung, "acme")
			time.Sleep(2 * b.Config.Timing.Poll)
			quicken := slowCalls(b)
			entries := size(c.entries, 30_000)
			var left []string
			for i := range entries {
				left = append(left, fmt.Sprintf("acme#u%d#p", i))
			}
			var told []int
			for len(left) > 0 {
				ctx, cancel := context.WithTimeout(b.Ctx, size(1, time.Duration(4))*c.timeout)
				rest := attempts[c.client](ctx, b, app, left)
				cancel()
				if len(rest) == len(left) {
					t.Fatalf("%+v: after storing %v, an attempt made no progress", c, told)
				}
				told = append(told, len(left)-len(rest))
				left = rest
				time.Sleep(time.Second) // as a client backs off
			}
			quicken()
			what := fmt.Sprintf("Bulk write of %d at `%s`, `%s`, by %s", entries, c.rung.Stage(), c.layout, c.client)
			measured(t, what+": stored by the first attempt", told[0])
			atLeast(t, what+": attempts", len(told), 2)
			if stored := len(b.Dump(app, bigtable.PrefixRange("acme#"))); stored != entries {
				t.Errorf("%s: %d rows are stored", what, stored)
			}
		})
	}
}

//nolint:staticcheck // AdminClient's deprecated methods are what most applications call.
package backfill_test

import (
	"context"
	"encoding/binary"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/bigtable/bttest"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAnAggregateCellIsBackfilledOnGooglesEmulator(t *testing.T) {
	server, err := bttest.NewServer("127.0.0.1:0", oneCallAtATime()...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	t.Setenv("BIGTABLE_EMULATOR_HOST", server.Addr)
	admin, err := bigtable.NewAdminClient(t.Context(), "demo", "google")
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close()
	sum := bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}}
	families := map[string]bigtable.Family{"n": {ValueType: sum}}
	source := &bigtable.TableConf{TableID: testbed.Source, ColumnFamilies: families}
	if err := admin.CreateTableFromConf(t.Context(), source); err != nil {
		t.Fatal(err)
	}
	b := testbed.Listen(t, testbed.Options{Configure: func(c *config.Config) {
		c.Source = config.Table{Project: "demo", Instance: "google", Table: testbed.Source}
		c.Target = config.Table{Project: "demo", Instance: "google", Table: testbed.Target}
	}})
	offline := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}, DisableDirectAccess: true}
	client, err := bigtable.NewClientWithConfig(b.Ctx, "demo", "google", offline)
	b.Must(err)
	defer client.Close()
	add := bigtable.NewMutation()
	add.AddIntToCell("n", "visits", 1000, 42)
	b.Must(client.Open(testbed.Source).Apply(b.Ctx, "acme#u#p", add))

	b.Force(tenants.RungReplicate, "acme")
	b.Backfill("acme")
	copied, err := client.Open(testbed.Target).ReadRow(b.Ctx, "acme#u#p")
	b.Must(err)
	if cells := copied["n"]; len(cells) != 1 || binary.BigEndian.Uint64(cells[0].Value) != 42 {
		t.Errorf("the target holds %v", copied)
	}
}

// oneCallAtATime is for Google's emulator, whose reads share memory with its writes.
func oneCallAtATime() []grpc.ServerOption {
	var mu sync.Mutex
	unary := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		mu.Lock()
		defer mu.Unlock()
		return handle(ctx, req)
	}
	streaming := func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		mu.Lock()
		defer mu.Unlock()
		return handle(srv, stream)
	}
	return []grpc.ServerOption{grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(streaming)}
}

func TestABackfillFollowsTheServicesFlowControl(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(9000, 1, "acme")
		b.Force(tenants.RungReplicate, "acme")
		const period = 5 * time.Second
		var mu sync.Mutex
		var rowsIn [100]int // by period
		began := time.Now()
		b.Server.Intercept(func(call emulator.Call) emulator.Fault {
			req, ok := call.Request.(*btpb.MutateRowsRequest)
			if !ok || call.Table != testbed.Target {
				return emulator.Fault{}
			}
			if left := time.Until(call.Deadline); left != b.Config.Timing.WriteTimeout {
				t.Errorf("a batch arrived with %v left", left)
			}
			mu.Lock()
			defer mu.Unlock()
			now := int(time.Since(began) / period)
			rowsIn[now] += len(req.Entries)
			factor := 0.5
			if now >= 4 {
				factor = 2
			}
			return emulator.Fault{RateLimit: emulator.RateLimit{Period: period, Factor: factor}}
		})
		opts := backfill.Options{Tenants: []string{"acme"}, Rate: backfill.Rate{Rows: 400}}
		_, err := backfill.Run(b.Ctx, b.Config, opts)
		b.Must(err)
		if rowsIn[3] > rowsIn[0]/4 || rowsIn[7] < 3*rowsIn[3] {
			t.Errorf("rows in each period: %v, which should fall for four and then rise", rowsIn[:10])
		}
	})
}

func TestABatchIsRetriedWhenItsMostPatientEntryAsks(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 1, "acme")
		b.Force(tenants.RungReplicate, "acme")
		later, err := status.New(codes.Unavailable, "later").WithDetails(
			&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Minute)})
		b.Must(err)
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target}, Times: 1,
			EntryErr: func(i int, _ []byte) error {
				if i == 0 {
					return later.Err()
				}
				return status.Error(codes.Unavailable, "at any time")
			},
		})
		began := time.Now()
		b.Backfill("acme")
		if took := time.Since(began); took < time.Minute || b.Get(b.Table(testbed.Target), keys[0]) != keys[0] {
			t.Errorf("the backfill ended after %v of virtual time", took)
		}
	})
}

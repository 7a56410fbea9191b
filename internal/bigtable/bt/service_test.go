package bt_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
)

var everything = []row.Range{{}}

func onSource(t *testing.T, test func(*testing.T, *testbed.Bed, *bt.Table)) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) { test(t, b, sourceOf(b)) })
}

func sourceOf(b *testbed.Bed) *bt.Table {
	conn, err := bt.Dial(b.Ctx, b.Config, b.Config.Source, bt.Data)
	b.Must(err)
	b.T.Cleanup(func() { b.Must(conn.Close()) })
	return bt.NewTable(conn, b.Config.Source.Name(), "")
}

func keysFrom(s *bt.Scanner) (rows, heartbeats []string, err error) {
	err = s.Each(func(r row.Row) error {
		if len(r.Cells) == 0 {
			heartbeats = append(heartbeats, r.Key)
		} else {
			rows = append(rows, r.Key)
		}
		return nil
	})
	return rows, heartbeats, err
}

func TestHeartbeatsKeepASelectiveScanAlive(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		keys := b.Fill(5000, 1, "acme")
		b.Server.Inject(emulator.Fault{RowLatency: time.Millisecond})
		read := bt.Read{Ranges: everything, Filter: bt.ValueIs([]byte(keys[4999]))}
		read.Stall = 2 * time.Second // the scan takes five
		for _, read.Heartbeats = range []bool{false, true} {
			rows, heartbeats, err := keysFrom(table.Scan(b.Ctx, read))
			if err != nil || !slices.Equal(rows, keys[4999:]) || (len(heartbeats) > 0) != read.Heartbeats {
				t.Errorf("got %q and the heartbeats %q (%v)", rows, heartbeats, err)
			}
		}
	})
}

func TestAScanResumesFromAHeartbeat(t *testing.T) {
	for _, reversed := range []bool{false, true} {
		onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
			keys := b.Fill(5000, 1, "acme")
			if reversed {
				slices.Reverse(keys)
			}
			read := bt.Read{Ranges: everything, Reversed: reversed, Filter: bt.ValueIs([]byte(keys[4999]))}
			read.Retry = true
			conn := &breakingConn{ClientConnInterface: table.Conn()}
			rows, _, err := keysFrom(bt.NewTable(conn, table.Name, "").Scan(b.Ctx, read))
			scanned := b.Server.Stats(testbed.Source).RowsScanned
			if err != nil || !conn.broke || !slices.Equal(rows, keys[4999:]) || scanned != len(keys) {
				t.Errorf("reversed %v: got %q after scanning %d rows (%v)", reversed, rows, scanned, err)
			}
		})
	}
}

// breakingConn breaks its first stream after two messages.
type breakingConn struct {
	grpc.ClientConnInterface
	broke bool
}

type breakingStream struct {
	grpc.ClientStream
	left int
}

func (c *breakingConn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, opts...)
	if c.broke {
		return stream, err
	}
	c.broke = true
	return &breakingStream{ClientStream: stream, left: 2}, err
}

func (s *breakingStream) RecvMsg(msg any) error {
	if s.left == 0 {
		return status.Error(codes.Unavailable, "broken")
	}
	s.left--
	return s.ClientStream.RecvMsg(msg)
}

func TestARelayHasHeartbeatsOnlyForAClientThatAsks(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		b.Fill(3000, 1, "acme")
		for _, asked := range []bool{false, true} {
			stream, err := table.Relay(b.Ctx, &pb.ReadRowsRequest{TableName: table.Name, Filter: bt.BlockAll}, asked)
			b.Must(err)
			var reply pb.ReadRowsResponse
			err = stream.RecvMsg(&reply)
			if errors.Is(err, io.EOF) == asked || (reply.LastScannedRowKey != nil) != asked {
				t.Errorf("asked %v: got %v (%v)", asked, &reply, err)
			}
		}
		const onlyHeartbeats = "IAE=" // FeatureFlags with field 4 set
		if !bt.AcceptsHeartbeats(metadata.Pairs("bigtable-features", onlyHeartbeats)) ||
			bt.AcceptsHeartbeats(bt.Headers("name", "n", "")) || bt.AcceptsHeartbeats(nil) {
			t.Error("AcceptsHeartbeats misreads the header")
		}
	})
}

// everyCall makes each kind of call once, and returns their errors by name.
func everyCall(ctx context.Context, table *bt.Table) map[string]error {
	set := []*pb.Mutation{bt.Set("d", nil, 0, nil)}
	rules := []*pb.ReadModifyWriteRule{{FamilyName: "d", Rule: &pb.ReadModifyWriteRule_AppendValue{}}}
	batch := table.NewBatch()
	batch.SetCells("k", []row.Cell{{Family: "d"}})
	errs := map[string]error{
		"write":       table.Mutate(ctx, "k", set...),
		"conditional": table.Apply(ctx, bt.Write{Kind: bt.Conditional, Key: "k", Mutations: set}).Err,
		"append":      table.Apply(ctx, bt.Write{Kind: bt.ReadModifyWrite, Key: "k", Rules: rules}).Err,
		"bulk":        table.ApplyAll(ctx, []bt.Write{{Key: "k", Mutations: set}, {Key: "l", Mutations: set}})[1].Err,
		"batch":       errors.Join(batch.Send(ctx)...),
	}
	_, _, errs["scan"] = keysFrom(table.Scan(ctx, bt.Read{Ranges: everything}))
	_, errs["missing row"] = table.Row(ctx, "missing", nil) // named only in the trailer
	_, errs["samples"] = table.Samples(ctx)
	return errs
}

func TestEveryCallAnnouncesMicroseconds(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		announced := 0
		b.Server.Intercept(func(call emulator.Call) emulator.Fault {
			if call.Features.GetMicrosecondTimestamp() {
				announced++
			}
			return emulator.Fault{}
		})
		if calls := len(everyCall(b.Ctx, table)); announced != calls {
			t.Errorf("%d of %d calls did", announced, calls)
		}
	})
}

func TestAnObserverLearnsTheClusterAndCanFailTheCall(t *testing.T) {
	test := func(t *testing.T, b *testbed.Bed) {
		errMoved := errors.New("another cluster answered")
		var seen []string
		table := sourceOf(b).WithObserver(func(cluster string) error {
			seen = append(seen, cluster)
			if cluster != emulator.FirstCluster {
				return errMoved
			}
			return nil
		})
		instance := b.Server.Instance("demo", "demo")
		b.Must(instance.AddCluster("other"))
		for cluster, want := range map[string]error{emulator.FirstCluster: nil, "other": errMoved} {
			b.Must(instance.SetProfile(emulator.Profile{ID: "default", Cluster: cluster, Transactions: true}))
			seen = nil
			errs := everyCall(b.Ctx, table)
			for call, err := range errs {
				if !errors.Is(err, want) {
					t.Errorf("%s through %s: got %v, want %v", call, cluster, err, want)
				}
			}
			if !slices.Equal(seen, slices.Repeat([]string{cluster}, len(errs))) {
				t.Errorf("%d calls through %s were seen as %q", len(errs), cluster, seen)
			}
		}
	}
	t.Run("memory", func(t *testing.T) { testbed.Run(t, testbed.Options{NoInit: true}, test) })
	t.Run("socket", func(t *testing.T) { test(t, testbed.Listen(t, testbed.Options{NoInit: true})) })
}

func TestRetriesWaitAsLongAsTheServiceAsks(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		write := func(ctx context.Context) error { return table.Mutate(ctx, "k", bt.DeleteRow()) }
		read := bt.Read{Ranges: everything, ReadOptions: bt.ReadOptions{Retry: true}}
		for name, call := range map[string]func() error{
			"write": func() error { return bt.Do(b.Ctx, time.Second, write) },
			"scan":  func() error { return table.Each(b.Ctx, read, func(row.Row) error { return nil }) },
		} {
			for _, code := range []codes.Code{codes.ResourceExhausted, codes.FailedPrecondition} {
				b.Server.Inject(emulator.Fault{Times: 2, Err: status.Error(code, "later"), RetryAfter: 7 * time.Second})
				began := time.Now()
				if err := call(); err != nil || time.Since(began) != 14*time.Second {
					t.Errorf("%s after %v: took %v of virtual time (%v)", name, code, time.Since(began), err)
				}
			}
		}
	})
}

func TestABatchLearnsTheRateLimit(t *testing.T) {
	onSource(t, func(t *testing.T, b *testbed.Bed, table *bt.Table) {
		batch := table.NewBatch()
		batch.SetCells("k", []row.Cell{{Family: "d"}})
		b.Server.Inject(emulator.Fault{Times: 1, RateLimit: emulator.RateLimit{Period: time.Second, Factor: 0.7}})
		for _, want := range []bt.RateLimit{{Period: time.Second, Factor: 0.7}, {}} {
			if errs := batch.Send(b.Ctx); errs != nil || batch.RateLimit() != want {
				t.Errorf("got %+v (%v), want %+v", batch.RateLimit(), errs, want)
			}
		}
	})
}

package dualwrite_test

import (
	"context"
	"slices"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// verbatim returns a write of each key as the sidecar gets it. One key makes a MutateRow.
func verbatim(b *testbed.Bed, keys ...string) *bt.Verbatim {
	set := []*pb.Mutation{bt.Set("d", []byte("c"), 1000, []byte("v"))}
	method := pb.Bigtable_MutateRow_FullMethodName
	var req proto.Message = &pb.MutateRowRequest{
		TableName: b.Config.Source.Name(), RowKey: []byte(keys[0]), Mutations: set,
	}
	if len(keys) > 1 {
		bulk := &pb.MutateRowsRequest{TableName: b.Config.Source.Name()}
		for _, key := range keys {
			bulk.Entries = append(bulk.Entries, &pb.MutateRowsRequest_Entry{RowKey: []byte(key), Mutations: set})
		}
		method = pb.Bigtable_MutateRows_FullMethodName
		req = bulk
	}
	wire, err := proto.Marshal(req)
	b.Must(err)
	v, ok := bt.ReadVerbatim(method, wire)
	if !ok {
		b.T.Fatalf("%v is not read", req)
	}
	return &v
}

func discard(any) error { return nil }

func TestOnlyPendingTenantsWritesAreForwarded(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Source.AppProfile = "single" }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Advance(tenants.Replicate, "moved")
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Source, Caller: "app", Profile: "default"},
			Err:   status.Error(codes.PermissionDenied, "the configured profile was left out"),
		})
		for _, c := range []struct {
			keys []string
			want bool
		}{
			{[]string{"a#1#p"}, true},
			{[]string{"a#2#p", "b#2#p"}, true},
			{[]string{"moved#3#p"}, false},
			{[]string{"a#4#p", "moved#4#p"}, false},
			{[]string{"a#5#p", "moved#unfit"}, false},
			{[]string{"a#6#p", ""}, false},
		} {
			forwarded, err := dualwrite.Forward(app.Proxy, b.Ctx, verbatim(b, c.keys...), discard)
			stored := b.Get(b.Table(testbed.Source), c.keys[0]) == "v"
			if err != nil || forwarded != c.want || stored != c.want {
				t.Errorf("%q: forwarded %v, stored %v, %v", c.keys, forwarded, stored, err)
			}
		}
	})
}

// timeToAcknowledge moves a tenant, and returns how long the only member takes to acknowledge that.
func timeToAcknowledge(b *testbed.Bed) time.Duration {
	began := time.Now()
	seq := b.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"a"}, To: tenants.RungReplicate}).Seq
	for ; time.Since(began) < 5*time.Minute; time.Sleep(time.Second) {
		members, err := b.Control().Members(b.Ctx)
		b.Must(err)
		if members[0].Ack >= seq {
			break
		}
	}
	return time.Since(began)
}

func TestAForwardedWriteInDoubtStaysInFlight(t *testing.T) {
	one, two := []string{"a#1#p"}, []string{"a#1#p", "a#2#p"}
	failing := func(code codes.Code) emulator.Fault {
		return emulator.Fault{EntryErr: func(int, []byte) error { return status.Error(code, "no") }}
	}
	for name, c := range map[string]struct {
		keys    []string
		fault   emulator.Fault
		inDoubt bool
	}{
		"stored":            {one, emulator.Fault{}, false},
		"refused":           {two, failing(codes.InvalidArgument), false},
		"late":              {one, emulator.Fault{Late: time.Second}, true},
		"a late bulk write": {two, emulator.Fault{Late: time.Second}, true},
		"an entry in doubt": {two, failing(codes.Unavailable), true},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				app := b.App("app")
				c.fault.Table = testbed.Source
				b.Server.Inject(c.fault)
				_, _ = dualwrite.Forward(app.Proxy, b.Ctx, verbatim(b, c.keys...), discard)
				if took := timeToAcknowledge(b); (took >= b.Config.Timing.Settle()) != c.inDoubt {
					t.Errorf("the move was acknowledged after %v", took)
				}
			})
		})
	}
}

func TestAClientThatStopsReadingHoldsUpNoMove(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		replying, resume := make(chan struct{}), make(chan struct{})
		done := inBackground(func() error {
			_, err := dualwrite.Forward(app.Proxy, b.Ctx, verbatim(b, "a#1#p", "a#2#p"), func(any) error {
				close(replying)
				<-resume
				return context.Canceled
			})
			return err
		})
		<-replying
		if took := timeToAcknowledge(b); took > b.Config.Timing.Settle()+5*time.Second {
			t.Errorf("the move was acknowledged after %v", took)
		}
		close(resume)
		<-done
	})
}

// brokenBulks is a connection on which a bulk write breaks after the result of its first entry.
type brokenBulks struct{ grpc.ClientConnInterface }

type brokenBulk struct {
	grpc.ClientStream
	replied bool
}

func (c brokenBulks) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, opts...)
	if err != nil || method != pb.Bigtable_MutateRows_FullMethodName {
		return stream, err
	}
	return &brokenBulk{ClientStream: stream}, nil
}

func (s *brokenBulk) RecvMsg(msg any) error {
	if s.replied {
		return status.Error(codes.Unavailable, "broken")
	}
	s.replied = true
	return msg.(*bt.Raw).Append(&pb.MutateRowsResponse{Entries: []*pb.MutateRowsResponse_Entry{{Index: 0}}})
}

func TestABrokenStreamFailsOnlyTheEntriesLeft(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		cfg := b.As("app")
		cfg.Dial = func(_ context.Context, table config.Table) (grpc.ClientConnInterface, error) {
			if table.Table == testbed.Source {
				return brokenBulks{b.Server.Conn("app")}, nil
			}
			return b.Server.Conn("app"), nil
		}
		results := []codes.Code{codes.Unknown, codes.Unknown, codes.Unknown}
		_, err := dualwrite.Forward(b.AppWith(cfg).Proxy, b.Ctx, verbatim(b, "a#1#p", "a#2#p", "a#3#p"),
			func(msg any) error {
				for _, entry := range decoded[pb.MutateRowsResponse](msg).Entries {
					results[entry.Index] = codes.Code(entry.Status.GetCode())
				}
				return nil
			})
		if err != nil || !slices.Equal(results, []codes.Code{codes.OK, codes.Unavailable, codes.Unavailable}) {
			t.Errorf("got %v, %v", results, err)
		}
	})
}

// decoded returns a message, which may be in wire form, as a T.
func decoded[T any](msg any) *T {
	out := new(T)
	wire, _ := bt.Codec{}.Marshal(msg)
	_ = bt.Codec{}.Unmarshal(wire, out) // an empty message fails the test
	return out
}

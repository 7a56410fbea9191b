package selftest

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/claim"
)

// usersTable is a table that no test may touch.
const usersTable = "users"

// instance is an emulator on virtual time, which has one table and answers after a millisecond.
type instance struct {
	t      *testing.T
	server *emulator.Server
	admin  *bigtable.AdminClient
	conn   grpc.ClientConnInterface
	// batchProfile is the app profile for jobs, if not the default.
	batchProfile string
}

func onInstance(t *testing.T, test func(*testing.T, *instance)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server, err := emulator.Start(emulator.Options{InMemory: true})
		must(t, err)
		defer server.Close()
		admin, err := server.AdminClient(t.Context(), "p", "i")
		must(t, err)
		must(t, admin.CreateTable(t.Context(), usersTable))
		server.Inject(emulator.Fault{Latency: time.Millisecond})
		test(t, &instance{t: t, server: server, admin: admin, conn: server.Conn("")})
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// options has an endpoint that is never dialled. It marks the instance as an emulator's.
func (in *instance) options(only ...string) Options {
	return Options{
		Project: "p", Instance: "i", Endpoint: "127.0.0.1:1", Only: only, Seed: 1, BatchAppProfile: in.batchProfile,
		Dial: func(context.Context, config.Table) (grpc.ClientConnInterface, error) { return in.conn, nil },
	}
}

func (in *instance) test(only ...string) *Test {
	in.t.Helper()
	test, err := New(in.options(only...))
	must(in.t, err)
	return test
}

// expectTables checks that the instance has no table but the users' and those named, and no claim of a test's.
func (in *instance) expectTables(want ...string) {
	in.t.Helper()
	got, err := in.admin.Tables(context.Background())
	must(in.t, err)
	if slices.Contains(got, claim.TableID) {
		want = append(want, claim.TableID)
		if claimed := in.claimed(); slices.ContainsFunc(claimed, func(id string) bool { return id != usersTable }) {
			in.t.Errorf("the tables %q still have claims", claimed)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(append(want, usersTable)))) {
		in.t.Errorf("the instance has the tables %q", got)
	}
}

// claimed returns the ids of the tables that have a claim.
func (in *instance) claimed() (ids []string) {
	in.t.Helper()
	client, err := in.server.Client(context.Background(), "p", "i")
	must(in.t, err)
	collect := func(r bigtable.Row) bool {
		ids = append(ids, r.Key())
		return true
	}
	must(in.t, client.Open(claim.TableID).ReadRows(context.Background(), bigtable.InfiniteRange(""), collect))
	return ids
}

func expectOK(t *testing.T, report Report) {
	t.Helper()
	for _, res := range report.Results {
		if res.Status != OK {
			t.Errorf("%s: %s: %s", res.Name, res.Status, res.Detail)
		}
	}
}

// flawed is a connection to a service that does not behave as assumed.
type flawed struct {
	grpc.ClientConnInterface
	flaw
}

// flaw has a function for each place where a call can be changed. Any may be nil.
type flaw struct {
	// request edits a copy of each request.
	request func(proto.Message)
	// call stands in for each unary call, and may send any requests of the same method.
	call func(req, reply proto.Message, send func(proto.Message) error) error
	// reply edits each message of a stream.
	reply func(any)
}

func (f flaw) edited(req any) any {
	message, ok := req.(proto.Message)
	if !ok {
		return req
	}
	message = proto.Clone(message)
	if f.request != nil {
		f.request(message)
	}
	return message
}

func (c flawed) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	send := func(req proto.Message) error { return c.ClientConnInterface.Invoke(ctx, method, req, reply, opts...) }
	edited := c.edited(req).(proto.Message)
	if c.call == nil {
		return send(edited)
	}
	return c.call(edited, reply.(proto.Message), send)
}

func (c flawed) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, opts...)
	return flawedStream{stream, c.flaw}, err
}

type flawedStream struct {
	grpc.ClientStream
	flaw
}

func (s flawedStream) SendMsg(req any) error { return s.ClientStream.SendMsg(s.edited(req)) }

func (s flawedStream) RecvMsg(reply any) error {
	err := s.ClientStream.RecvMsg(reply)
	if err == nil && s.reply != nil {
		s.reply(reply)
	}
	return err
}

//nolint:staticcheck // AdminClient's deprecated methods are what most applications call.
package emulator_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"cloud.google.com/go/bigtable"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	instanceName = "projects/p/instances/i"
	tableName    = instanceName + "/tables/t"
)

// fixture is a server with a table "t", whose families were created in the order b, a.
type fixture struct {
	testing.TB
	*emulator.Server
	ctx   context.Context
	admin *bigtable.AdminClient
	table *bigtable.Table
	raw   btpb.BigtableClient // caller "raw"; unlike the stock client it never retries
}

func start(t testing.TB, opts emulator.Options) *fixture {
	server, err := emulator.Start(opts)
	f := &fixture{TB: t, Server: server, ctx: t.Context()}
	f.ok(err)
	t.Cleanup(server.Close)
	f.admin, err = server.AdminClient(f.ctx, "p", "i")
	f.ok(err)
	client, err := server.Client(f.ctx, "p", "i")
	f.ok(err)
	f.ok(f.admin.CreateTable(f.ctx, "t"))
	f.ok(f.admin.CreateColumnFamily(f.ctx, "t", "b"))
	f.ok(f.admin.CreateColumnFamily(f.ctx, "t", "a"))
	f.table, f.raw = client.Open("t"), btpb.NewBigtableClient(server.Conn("raw"))
	return f
}

func inMemory(t testing.TB) *fixture { return start(t, emulator.Options{InMemory: true}) }

func inBubble(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) { test(inMemory(t)) })
}

func onBothTransports(t *testing.T, test func(*fixture)) {
	t.Run("tcp", func(t *testing.T) { test(start(t, emulator.Options{})) })
	t.Run("memory", func(t *testing.T) { inBubble(t, test) })
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) fails(code codes.Code, err error) {
	f.Helper()
	if status.Code(err) != code {
		f.Errorf("got %v, want %v", err, code)
	}
}

func (f *fixture) equal(got, want any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("(-want +got)\n%s", diff)
	}
}

// sets builds a mutation from cells written "family qualifier milliseconds value".
func sets(cells ...string) *bigtable.Mutation {
	m := bigtable.NewMutation()
	for _, c := range cells {
		var family, qualifier, value string
		var ms bigtable.Timestamp
		_, _ = fmt.Sscan(c, &family, &qualifier, &ms, &value)
		m.Set(family, qualifier, ms*1000, []byte(value))
	}
	return m
}

func (f *fixture) put(key string, cells ...string) {
	f.Helper()
	f.ok(f.table.Apply(f.ctx, key, sets(cells...)))
}

func rowKey(i int) string { return fmt.Sprintf("%07d", i) }

// fill writes the rows from rowKey(0) to rowKey(n-1), each with one cell.
func (f *fixture) fill(n, valueBytes int) {
	m := bigtable.NewMutation()
	m.Set("a", "q", 0, make([]byte, valueBytes))
	keys, muts := make([]string, n), make([]*bigtable.Mutation, n)
	for i := range n {
		keys[i], muts[i] = rowKey(i), m
	}
	errs, err := f.table.ApplyBulk(f.ctx, keys, muts)
	f.ok(err)
	f.equal(len(errs), 0)
}

// row returns a row's cells as "family:qualifier@milliseconds=value[labels]".
func (f *fixture) row(key string, opts ...bigtable.ReadOption) string {
	f.Helper()
	r, err := f.table.ReadRow(f.ctx, key, opts...)
	f.ok(err)
	var cells []string
	for _, c := range append(r["a"], r["b"]...) {
		text := fmt.Sprintf("%s@%d=%s", c.Column, c.Timestamp/1000, c.Value)
		if len(c.Labels) > 0 {
			text += fmt.Sprint(c.Labels)
		}
		cells = append(cells, text)
	}
	return strings.Join(cells, " ")
}

func (f *fixture) keys(set bigtable.RowSet, opts ...bigtable.ReadOption) (keys []string) {
	f.Helper()
	f.ok(f.table.ReadRows(f.ctx, set, func(r bigtable.Row) bool {
		keys = append(keys, r.Key())
		return true
	}, opts...))
	return keys
}

func setRequest(key, value string) *btpb.MutateRowRequest {
	return &btpb.MutateRowRequest{TableName: tableName, RowKey: []byte(key), Mutations: []*btpb.Mutation{{
		Mutation: &btpb.Mutation_SetCell_{
			SetCell: &btpb.Mutation_SetCell{FamilyName: "a", ColumnQualifier: []byte("q"), Value: []byte(value)},
		},
	}}}
}

// once makes a single attempt at setting a:q.
func (f *fixture) once(ctx context.Context, key, value string) error {
	_, err := f.raw.MutateRow(ctx, setRequest(key, value))
	return err
}

// drain returns a stream's messages, and its status if that is not OK.
func drain[M any](stream interface{ Recv() (M, error) }, err error) ([]M, error) {
	var msgs []M
	for err == nil {
		var msg M
		msg, err = stream.Recv()
		if err == nil {
			msgs = append(msgs, msg)
		}
	}
	if errors.Is(err, io.EOF) {
		return msgs, nil
	}
	return msgs, err
}

func errOf[T any](_ T, err error) error { return err }

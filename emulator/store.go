package emulator

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/bigtable/bttest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
)

// store is bttest's implementation, called directly. It is given only what it
// does right: validated sets and deletes, and unfiltered reads by key, under
// the lock of a table. It is never told of GC rules or value types.
type store interface {
	btpb.BigtableServer
	adminpb.BigtableTableAdminServer
}

// newStore returns an empty store that has no goroutine and no listener.
func newStore() (store, error) {
	// bttest does not export its implementation, but shows it to interceptors.
	found := make(chan any, 1)
	capture := func(_ context.Context, _ any, info *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		found <- info.Server
		return &btpb.PingAndWarmResponse{}, nil
	}
	listener := bufconn.Listen(4 << 10)
	server, err := bttest.NewServerWithListener(listener,
		grpc.UnaryInterceptor(capture), grpc.ReadBufferSize(0), grpc.WriteBufferSize(0))
	if err != nil {
		return nil, err
	}
	defer server.Close()
	defer listener.Close() // first, as closing the server waits for Accept to fail
	if err := ping(listener); err != nil {
		return nil, err
	}
	impl, ok := (<-found).(store)
	if !ok {
		return nil, errors.New("its server does not implement the data and admin APIs")
	}
	return impl, startCollector(impl)
}

func ping(listener *bufconn.Listener) error {
	conn, err := grpc.NewClient("passthrough:///bttest",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(0))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = btpb.NewBigtableClient(conn).PingAndWarm(context.Background(), &btpb.PingAndWarmRequest{})
	return err
}

// startCollector makes bttest start its GC goroutine, which it does only once,
// at the first change of families. Closing its server then ends it for good.
func startCollector(s store) error {
	ctx := context.Background()
	t, err := s.CreateTable(ctx, &adminpb.CreateTableRequest{TableId: "scratch"})
	if err != nil {
		return err
	}
	_, err = s.ModifyColumnFamilies(ctx, &adminpb.ModifyColumnFamiliesRequest{Name: t.Name})
	return err
}

// cell is one version of one column. Its slices are never modified.
type cell struct {
	family    string
	rank      int // of the family; set only in the cells of a row
	qualifier []byte
	timestamp int64
	value     []byte
	labels    []string
}

// row holds its cells in the order of compareCells.
type row struct {
	key   []byte
	cells []cell
}

// compareCells orders by when the family was created, then qualifier, then newest first.
func compareCells(a, b cell) int {
	return cmp.Or(
		cmp.Compare(a.rank, b.rank),
		bytes.Compare(a.qualifier, b.qualifier),
		cmp.Compare(b.timestamp, a.timestamp),
	)
}

func (c cell) sameColumn(other cell) bool {
	return c.family == other.family && bytes.Equal(c.qualifier, other.qualifier)
}

func (c cell) size() int { return len(c.family) + len(c.qualifier) + 8 + len(c.value) }

func (r row) size() int {
	size := len(r.key)
	for _, c := range r.cells {
		size += c.size()
	}
	return size
}

// loadStored returns those of the given rows that the store has, in key order.
func (t *table) loadStored(keys [][]byte) ([]row, error) {
	if len(keys) == 0 {
		return nil, nil // bttest would read the whole table
	}
	sink := rowSink{ranks: t.ranks, rows: make([]row, 0, len(keys))}
	err := t.store.ReadRows(&btpb.ReadRowsRequest{TableName: t.storedAs, Rows: &btpb.RowSet{RowKeys: keys}}, &sink)
	return sink.rows, err
}

// rowSink collects bttest's replies, each a whole row with a chunk for each cell.
// Its families come in the order of their creation.
type rowSink struct {
	grpc.ServerStream
	ranks map[string]int
	rows  []row
}

func (*rowSink) Context() context.Context { return context.Background() }

func (s *rowSink) Send(reply *btpb.ReadRowsResponse) error {
	if len(reply.Chunks) == 0 {
		return nil
	}
	cells := make([]cell, len(reply.Chunks))
	for i, c := range reply.Chunks {
		family := c.FamilyName.Value
		cells[i] = cell{family: family, qualifier: c.Qualifier.Value, timestamp: c.TimestampMicros, value: c.Value}
		if i > 0 && cells[i-1].family == family {
			cells[i].rank = cells[i-1].rank
		} else {
			cells[i].rank = s.ranks[family]
		}
	}
	s.rows = append(s.rows, row{key: reply.Chunks[0].RowKey, cells: cells})
	return nil
}

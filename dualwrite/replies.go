package dualwrite

import (
	"context"
	"io"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

// replies is the answer to a server-streaming request. It is pulled, so the in-process client needs
// no goroutine. It holds nothing once RecvMsg has failed or the request's context has ended.
type replies interface {
	// RecvMsg fills an empty message of the method's response type, or returns io.EOF.
	RecvMsg(msg any) error
}

// relay is Bigtable's own answer. It can also be received as [bt.Raw], without being decoded.
type relay struct{ grpc.ClientStream }

func openRelay(ctx context.Context, conn grpc.ClientConnInterface, method string, req proto.Message) (replies, error) {
	stream, err := bt.OpenStream(ctx, conn, method, req, bt.RawCodec)
	return relay{stream}, err
}

// listed is an answer that is already complete.
type listed[M proto.Message] struct {
	messages []M
	move     func(to, from M)
}

func (l *listed[M]) RecvMsg(msg any) error {
	if len(l.messages) == 0 {
		return io.EOF
	}
	l.move(msg.(M), l.messages[0])
	l.messages = l.messages[1:]
	return nil
}

// rowSource yields rows, whose qualifiers and values may be kept. One with no cells is a heartbeat.
type rowSource interface {
	Next() (row.Row, error)
	Buffered() bool
	Close()
}

type oneRow struct{ row row.Row }

func (o *oneRow) Buffered() bool { return true }
func (o *oneRow) Close()         {}

func (o *oneRow) Next() (row.Row, error) {
	r := o.row
	o.row = (row.Row{})
	if len(r.Cells) == 0 {
		return r, io.EOF
	}
	return r, nil
}

// replyBytes is the size past which a message takes no more rows.
const replyBytes = 128 << 10

// rowReplies sends rows as ReadRows does. Each message ends on a row boundary, as the Go client
// requires, and takes only the rows that are at hand.
type rowReplies struct {
	rows        rowSource
	limit       int64      // zero for none
	order       []string   // of families
	stats       *readStats // nil unless they were asked for, and have yet to be sent
	sent, cells int64
	err         error
}

// readStats is what goes into a read's request statistics.
type readStats struct {
	began time.Time
	seen  bt.Stats
}

func (r *rowReplies) RecvMsg(msg any) error {
	res := msg.(*pb.ReadRowsResponse)
	for size := 0; r.err == nil && size < replyBytes && (size == 0 || r.rows.Buffered()); {
		var next row.Row
		next, r.err = r.rows.Next()
		if r.err == nil && len(next.Cells) == 0 {
			res.LastScannedRowKey = []byte(next.Key)
			return nil
		}
		if r.err == nil {
			size += next.Size()
			r.add(res, next)
		}
		if r.err != nil {
			r.rows.Close()
		}
	}
	ended := r.err == io.EOF //nolint:errorlint // gRPC compares it the same way
	switch {
	case len(res.Chunks) > 0:
		return nil
	case ended && r.stats != nil:
		res.RequestStats = r.requestStats()
		r.stats = nil
		return nil
	case ended:
		return io.EOF
	}
	return bt.Status(r.err)
}

func (r *rowReplies) add(res *pb.ReadRowsResponse, next row.Row) {
	next.Cells = eval.Arrange(next.Cells, r.order)
	res.Chunks = bt.AppendChunks(res.Chunks, next)
	r.cells += int64(len(next.Cells))
	r.sent++
	if r.sent == r.limit {
		r.err = io.EOF
	}
}

// requestStats counts what was returned here, and what Bigtable looked at for that in either table.
func (r *rowReplies) requestStats() *pb.RequestStats {
	return &pb.RequestStats{StatsView: &pb.RequestStats_FullReadStatsView{FullReadStatsView: &pb.FullReadStatsView{
		ReadIterationStats: &pb.ReadIterationStats{
			RowsReturnedCount: r.sent, RowsSeenCount: max(r.sent, r.stats.seen.RowsSeen.Load()),
			CellsReturnedCount: r.cells, CellsSeenCount: max(r.cells, r.stats.seen.CellsSeen.Load()),
		},
		RequestLatencyStats: &pb.RequestLatencyStats{FrontendServerLatency: durationpb.New(time.Since(r.stats.began))},
	}}}
}

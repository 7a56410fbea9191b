package serve

import (
	"context"
	"io"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

// RowSource yields rows, whose qualifiers and values may be kept. One with no cells is a heartbeat.
type RowSource interface {
	Next() (row.Row, error)
	Buffered() bool
	Close()
}

// OneRow yields r, unless it has no cells.
func OneRow(r row.Row) RowSource { return &oneRow{r} }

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
	rows        RowSource
	limit       int64      // zero for none
	order       []string   // of families
	stats       *readStats // nil unless they were asked for, and have yet to be sent
	sent, cells int64
	err         error
}

// readStats is what goes into a read's request statistics.
type readStats struct {
	began time.Time
	seen  *bt.Stats
}

// Rows answers req with rows, whose families are put in order. Unless seen is nil it ends with statistics, which
// count from began and take from seen what Bigtable has looked at.
func Rows(req *pb.ReadRowsRequest, rows RowSource, order []string, began time.Time, seen *bt.Stats) Replies {
	answer := &rowReplies{rows: rows, limit: req.RowsLimit, order: order}
	if seen != nil {
		answer.stats = &readStats{began: began, seen: seen}
	}
	return answer
}

// Read returns the read that req asks for.
func Read(req *pb.ReadRowsRequest) (bt.Read, error) {
	if req.RowsLimit < 0 {
		return bt.Read{}, errNegativeLimit
	}
	if err := bt.CheckRowSet(req.Rows); err != nil {
		return bt.Read{}, err
	}
	read := bt.Read{
		Ranges: bt.Ranges(req.Rows), Filter: req.Filter, Reversed: req.Reversed,
		ReadOptions: bt.ReadOptions{Page: req.RowsLimit, Keep: true},
	}
	return read, nil
}

var errNegativeLimit = status.Error(codes.InvalidArgument, "btmigrate: rows_limit is negative")

// StatsFor returns where to gather the statistics that req asks for, or nil.
func StatsFor(req *pb.ReadRowsRequest) *bt.Stats {
	if req.RequestStatsView != pb.ReadRowsRequest_REQUEST_STATS_FULL {
		return nil
	}
	return &bt.Stats{}
}

// AcceptsHeartbeats asks the caller's metadata, which is incoming in a sidecar and outgoing in process.
func AcceptsHeartbeats(ctx context.Context) bool {
	md, inProcess := metadata.FromOutgoingContext(ctx)
	if !inProcess {
		md, _ = metadata.FromIncomingContext(ctx)
	}
	return bt.AcceptsHeartbeats(md)
}

// RecvMsg also takes a message from [bt.Relayed], for a caller that would only encode the rows.
func (r *rowReplies) RecvMsg(msg any) error {
	wire, encoded := msg.(*bt.Raw)
	if !encoded {
		res := msg.(*pb.ReadRowsResponse)
		return r.fill(res, func(next row.Row) { res.Chunks = bt.AppendChunks(res.Chunks, next) })
	}
	var rest pb.ReadRowsResponse
	if err := r.fill(&rest, wire.AppendRow); err != nil {
		return err
	}
	return wire.Append(&rest)
}

// fill gives the next message's rows to send, and puts all else in res.
func (r *rowReplies) fill(res *pb.ReadRowsResponse, send func(row.Row)) error {
	sentBefore := r.sent
	for size := 0; r.err == nil && size < replyBytes && (size == 0 || r.rows.Buffered()); {
		var next row.Row
		next, r.err = r.rows.Next()
		if r.err == nil && len(next.Cells) == 0 {
			res.LastScannedRowKey = []byte(next.Key)
			return nil
		}
		if r.err == nil {
			size += next.Size()
			r.add(send, next)
		}
		if r.err != nil {
			r.rows.Close()
		}
	}
	ended := r.err == io.EOF //nolint:errorlint // gRPC compares it the same way
	switch {
	case r.sent > sentBefore:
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

func (r *rowReplies) add(send func(row.Row), next row.Row) {
	next.Cells = eval.Arrange(next.Cells, r.order)
	send(next)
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

package dualwrite

import (
	"context"
	"io"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bt"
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

// rowSource yields rows that have cells, whose qualifiers and values may be kept.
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
	if o.row = (row.Row{}); len(r.Cells) == 0 {
		return r, io.EOF
	}
	return r, nil
}

// replyBytes is the size past which a message takes no more rows.
const replyBytes = 128 << 10

// rowReplies sends rows as ReadRows does. Each message ends on a row boundary, as the Go client
// requires, and takes only the rows that are at hand.
type rowReplies struct {
	rows  rowSource
	limit int64 // zero for none
	sent  int64
	err   error
}

func (r *rowReplies) RecvMsg(msg any) error {
	res := msg.(*pb.ReadRowsResponse)
	for size := 0; r.err == nil && size < replyBytes && (size == 0 || r.rows.Buffered()); {
		var next row.Row
		if next, r.err = r.rows.Next(); r.err == nil {
			res.Chunks, size = bt.AppendChunks(res.Chunks, next), size+next.Size()
			if r.sent++; r.sent == r.limit {
				r.err = io.EOF
			}
		}
		if r.err != nil {
			r.rows.Close()
		}
	}
	switch {
	case len(res.Chunks) > 0:
		return nil
	case r.err == io.EOF: //nolint:errorlint // gRPC compares it the same way
		return io.EOF
	}
	return bt.Status(r.err)
}

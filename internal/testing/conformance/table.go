package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Table sends requests to one table, each once and as it is. It reads replies with no code of the
// proxy's, so that it can judge the proxy.
type Table struct {
	client pb.BigtableClient
	place  config.Table
	// wholeRows demands that each message ends on a row boundary, which the service does not promise.
	wholeRows bool
}

// TableOn returns a table that is reached through a connection.
func TableOn(conn grpc.ClientConnInterface, place config.Table) *Table {
	return &Table{client: pb.NewBigtableClient(conn), place: place}
}

// address returns a copy of req that names the table and its app profile.
func (t *Table) address(req proto.Message) proto.Message {
	req = proto.Clone(req)
	message := req.ProtoReflect()
	fields := message.Descriptor().Fields()
	message.Set(fields.ByName("table_name"), protoreflect.ValueOfString(t.place.Name()))
	message.Set(fields.ByName("app_profile_id"), protoreflect.ValueOfString(t.place.AppProfile))
	return req
}

func (t *Table) outgoing(ctx context.Context) (context.Context, context.CancelFunc) {
	headers := bt.Headers("table_name", t.place.Name(), t.place.AppProfile)
	return context.WithCancel(metadata.NewOutgoingContext(ctx, headers))
}

// do sends a read or a write of rows.
func (t *Table) do(ctx context.Context, req proto.Message) answer {
	ctx, cancel := t.outgoing(ctx)
	defer cancel()
	switch req := t.address(req).(type) {
	case *pb.ReadRowsRequest:
		return t.readRows(ctx, req)
	case *pb.MutateRowRequest:
		_, err := t.client.MutateRow(ctx, req)
		return answer{err: err}
	case *pb.MutateRowsRequest:
		return joinAnswers(t.bulk(ctx, req))
	case *pb.CheckAndMutateRowRequest:
		res, err := t.client.CheckAndMutateRow(ctx, req)
		return answer{[]string{fmt.Sprint("matched: ", res.GetPredicateMatched())}, err}
	case *pb.ReadModifyWriteRowRequest:
		res, err := t.client.ReadModifyWriteRow(ctx, req)
		if err != nil {
			return answer{err: err}
		}
		return answer{lines: []string{rowLine(res.GetRow())}}
	}
	return answer{err: fmt.Errorf("unknown request %T", req)}
}

// bulk returns the answer for each entry.
func (t *Table) bulk(ctx context.Context, req *pb.MutateRowsRequest) ([]answer, error) {
	ctx, cancel := t.outgoing(ctx)
	defer cancel()
	answers := make([]answer, len(req.Entries))
	stream, err := t.client.MutateRows(ctx, t.address(req).(*pb.MutateRowsRequest))
	for err == nil {
		var res *pb.MutateRowsResponse
		res, err = stream.Recv()
		for _, entry := range res.GetEntries() {
			if entry.Index < 0 || entry.Index >= int64(len(answers)) {
				return nil, fmt.Errorf("a status for entry %d of %d", entry.Index, len(answers))
			}
			a := &answers[entry.Index]
			a.lines = append(a.lines, "answered")
			a.err = status.ErrorProto(entry.Status)
		}
	}
	if errors.Is(err, io.EOF) {
		return answers, nil
	}
	return nil, err
}

func (t *Table) readRows(ctx context.Context, req *pb.ReadRowsRequest) (a answer) {
	var rows rowDecoder
	stream, err := t.client.ReadRows(ctx, req)
	for err == nil {
		var res *pb.ReadRowsResponse
		res, err = stream.Recv()
		if err == nil {
			err = rows.add(res.Chunks)
		}
		ended := errors.Is(err, io.EOF) || (err == nil && t.wholeRows)
		if ended && rows.key != nil {
			err = errors.New("a message ends inside a row")
		}
	}
	a.lines = rows.lines
	if !errors.Is(err, io.EOF) {
		a.err = err
	}
	return a
}

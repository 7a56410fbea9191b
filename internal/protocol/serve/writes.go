package serve

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
)

// Writer gives each of a request's writes its result. profile is the app profile that the caller asked for.
type Writer func(ctx context.Context, writes []writer.Request, profile string)

// Write serves req, and reports whether it was a write of one row.
func Write(ctx context.Context, to Writer, req, reply any) (served bool, err error) {
	writes := make([]writer.Request, 1)
	w := &writes[0]
	switch req := req.(type) {
	case *pb.MutateRowRequest:
		w.Write = plainWrite(req.RowKey, req.Mutations, req.Idempotency)
		to(ctx, writes, req.AppProfileId)
	case *pb.CheckAndMutateRowRequest:
		w.Write = bt.Write{
			Kind: bt.Conditional, Key: string(req.RowKey),
			Predicate: req.PredicateFilter, Mutations: req.TrueMutations, Else: req.FalseMutations,
		}
		to(ctx, writes, req.AppProfileId)
		reply.(*pb.CheckAndMutateRowResponse).PredicateMatched = w.Result.Matched
	case *pb.ReadModifyWriteRowRequest:
		w.Write = bt.Write{Kind: bt.ReadModifyWrite, Key: string(req.RowKey), Rules: req.Rules}
		to(ctx, writes, req.AppProfileId)
		reply.(*pb.ReadModifyWriteRowResponse).Row = w.Result.Row
	default:
		return false, nil
	}
	return true, bt.Status(w.Result.Err)
}

func plainWrite(key []byte, muts []*pb.Mutation, idempotency *pb.Idempotency) bt.Write {
	return bt.Write{Key: string(key), Mutations: muts, Idempotency: idempotency}
}

var succeeded = &spb.Status{}

// WriteBulk serves a bulk write. It reports every error per entry: after an error of the stream, clients send
// all the entries again, those that were applied included.
func WriteBulk(ctx context.Context, to Writer, req *pb.MutateRowsRequest) (Replies, error) {
	writes, mutations := make([]writer.Request, len(req.Entries)), 0
	for i, entry := range req.Entries {
		writes[i].Write = plainWrite(entry.GetRowKey(), entry.GetMutations(), entry.GetIdempotency())
		mutations += len(entry.GetMutations())
	}
	if len(writes) == 0 || mutations > bt.MaxMutations {
		return nil, status.Errorf(codes.InvalidArgument,
			"btmigrate: a bulk write needs an entry and at most %d mutations; this one has %d entries and %d mutations",
			bt.MaxMutations, len(writes), mutations)
	}
	to(ctx, writes, req.AppProfileId)
	entries := make([]pb.MutateRowsResponse_Entry, len(writes))
	res := &pb.MutateRowsResponse{Entries: make([]*pb.MutateRowsResponse_Entry, len(writes))}
	for i := range writes {
		entries[i].Index = int64(i)
		entries[i].Status = succeeded
		res.Entries[i] = &entries[i]
		if err := writes[i].Result.Err; err != nil {
			entries[i].Status = status.Convert(bt.Status(err)).Proto()
		}
	}
	return &listed[*pb.MutateRowsResponse]{
		messages: []*pb.MutateRowsResponse{res},
		move:     func(to, from *pb.MutateRowsResponse) { to.Entries = from.Entries },
	}, nil
}

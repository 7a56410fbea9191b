package serve

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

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

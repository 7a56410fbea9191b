package dualwrite

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
)

// engineFor returns the engine of the table that req names, if that table is under migration.
func (p *Proxy) engineFor(req proto.Message) *engine {
	if named, ok := req.(interface{ GetTableName() string }); ok {
		return p.byTable[named.GetTableName()]
	}
	return nil
}

// unary serves a request with one reply. Both front doors end here or in stream.
func (p *Proxy) unary(ctx context.Context, method string, req, reply proto.Message) error {
	if !p.enter() {
		return errClosed
	}
	defer p.leave()
	e := p.engineFor(req)
	if e == nil {
		return p.passUnary(ctx, method, req, reply)
	}
	writes := make([]writer.Request, 1)
	w := &writes[0]
	switch req := req.(type) {
	case *pb.MutateRowRequest:
		w.Write = plainWrite(req.RowKey, req.Mutations, req.Idempotency)
		e.write(ctx, writes, req.AppProfileId)
	case *pb.CheckAndMutateRowRequest:
		w.Write = bt.Write{
			Kind: bt.Conditional, Key: string(req.RowKey),
			Predicate: req.PredicateFilter, Mutations: req.TrueMutations, Else: req.FalseMutations,
		}
		e.write(ctx, writes, req.AppProfileId)
		reply.(*pb.CheckAndMutateRowResponse).PredicateMatched = w.Result.Matched
	case *pb.ReadModifyWriteRowRequest:
		w.Write = bt.Write{Kind: bt.ReadModifyWrite, Key: string(req.RowKey), Rules: req.Rules}
		e.write(ctx, writes, req.AppProfileId)
		reply.(*pb.ReadModifyWriteRowResponse).Row = w.Result.Row
	default:
		return errUnroutable(method, e)
	}
	return bt.Status(w.Result.Err)
}

func plainWrite(key []byte, muts []*pb.Mutation, idempotency *pb.Idempotency) bt.Write {
	return bt.Write{Key: string(key), Mutations: muts, Idempotency: idempotency}
}

// write gives each of a request's writes its result.
func (e *engine) write(ctx context.Context, writes []writer.Request, profile string) {
	caller := e.accessOf(profile)
	if !caller.wrote.Load() {
		caller.wrote.Store(true)
	}
	e.writer.Write(ctx, writes, caller.own)
}

// stream serves a request with a stream of replies.
func (p *Proxy) stream(ctx context.Context, method string, req proto.Message) (r replies, err error) {
	if !p.enter() {
		return nil, errClosed
	}
	defer p.leave()
	e := p.engineFor(req)
	if e == nil {
		return p.passStream(ctx, method, req)
	}
	switch req := req.(type) {
	case *pb.ReadRowsRequest:
		r, err = e.read(ctx, req)
	case *pb.MutateRowsRequest:
		r, err = e.writeBulk(ctx, req)
	case *pb.SampleRowKeysRequest:
		r, err = e.sample(ctx, req)
	default:
		err = errUnroutable(method, e)
	}
	return r, bt.Status(err)
}

var succeeded = &spb.Status{}

// writeBulk reports every error per entry: after an error of the stream, clients send all the
// entries again, those that were applied included.
func (e *engine) writeBulk(ctx context.Context, req *pb.MutateRowsRequest) (replies, error) {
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
	e.write(ctx, writes, req.AppProfileId)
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

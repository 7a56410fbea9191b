package dualwrite

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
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
	served, err := serve.Write(ctx, e.write, req, reply)
	if !served {
		return errUnroutable(method, e)
	}
	return err
}

// write gives each of a request's writes its result.
func (e *engine) write(ctx context.Context, writes []writer.Request, profile string) {
	serve.Admitted(ctx, e.migration.Follower, e.writer, writes, e.writerAccess(profile).own)
}

// forward serves a write that the sidecar need not decode. If it reports false, nothing was done.
func (p *Proxy) forward(ctx context.Context, write *bt.Verbatim, reply func(any) error) (forwarded bool, err error) {
	e := p.byTable[write.Table]
	if e == nil || !p.enter() {
		return false, nil
	}
	defer p.leave()
	return serve.Forward(ctx, e.migration.Follower, e.writer, write, e.writerAccess(write.Profile).own, reply)
}

// writeBulk starts a bulk write, whose results come as its entries end. It ends even if they are not read.
func (p *Proxy) writeBulk(ctx context.Context, e *engine, req *pb.MutateRowsRequest) (replies, error) {
	bulk, err := serve.NewBulk(req)
	if err != nil {
		return nil, err
	}
	if !p.enter() {
		return nil, errClosed
	}
	go func() {
		defer p.leave()
		bulk.Run(ctx, e.write, e.writer.Pending)
	}()
	return bulk, nil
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
		r, err = p.writeBulk(ctx, e, req)
	case *pb.SampleRowKeysRequest:
		r, err = e.sample(ctx, req)
	default:
		err = errUnroutable(method, e)
	}
	return r, bt.Status(err)
}

// Package translator serves a finished table to the migration that has it as its source, as a connection that
// speaks the application's keys and cells. Everything above it takes the table for a plain one.
//
// A call runs on its caller's goroutine and under its context. So a write keeps its deadline, to the last
// request that it sends, and an unknown outcome comes back as the error that it was.
package translator

import (
	"context"
	"fmt"
	"sync/atomic"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
)

// Table holds the parts of the migration that finished.
type Table struct {
	Stored   *bt.Table
	State    *log.State
	Mapper   *mapper.Mapper
	Reader   *reader.Reader
	Writer   *writer.Writer
	Follower *follow.Follower
	// ForApplication makes it refuse what the table's own translators do: skipped tenants, and ranges that the
	// layout has no order for.
	ForApplication bool
}

// Conn is a connection to one finished table. It is safe for concurrent use.
type Conn struct {
	open    func(context.Context) (*Table, error)
	opening chan struct{}
	table   atomic.Pointer[Table]
}

// NewConn returns a connection that calls open when it is first used, and again until that succeeds. So what does
// not need the source works while that is down.
func NewConn(open func(context.Context) (*Table, error)) *Conn {
	return &Conn{open: open, opening: make(chan struct{}, 1)}
}

// Table returns the table, which it opens if need be.
func (c *Conn) Table(ctx context.Context) (*Table, error) {
	if t := c.table.Load(); t != nil {
		return t, nil
	}
	select {
	case c.opening <- struct{}{}:
		defer func() { <-c.opening }()
	case <-ctx.Done():
		return nil, bt.Status(ctx.Err())
	}
	if t := c.table.Load(); t != nil {
		return t, nil
	}
	t, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	c.table.Store(t)
	return t, nil
}

// Close ends the table's background work. No call may be running.
func (c *Conn) Close(ctx context.Context) {
	if t := c.table.Load(); t != nil {
		t.Follower.Close(ctx)
	}
}

func errUnserved(req any) error {
	return status.Errorf(codes.Unimplemented, "btmigrate: a finished table does not serve %T", req)
}

// Invoke implements [grpc.ClientConnInterface].
func (c *Conn) Invoke(ctx context.Context, _ string, req, reply any, _ ...grpc.CallOption) error {
	t, err := c.Table(ctx)
	if err != nil {
		return err
	}
	served, err := serve.Write(ctx, t.write, req, reply)
	if !served {
		return errUnserved(req)
	}
	return err
}

// write ignores the caller's app profile, as a compare-and-set needs the configured one.
func (t *Table) write(ctx context.Context, writes []writer.Request, _ string) {
	serve.Admitted(ctx, t.Follower, t.Writer, writes, t.Stored)
}

// NewStream implements [grpc.ClientConnInterface].
func (c *Conn) NewStream(
	ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption,
) (grpc.ClientStream, error) {
	t, err := c.Table(ctx)
	if err != nil {
		return nil, err
	}
	return &stream{ctx: ctx, table: t}, nil
}

// stream is a server-streaming call.
type stream struct {
	ctx     context.Context
	table   *Table
	replies serve.Replies
	// reply returns an empty message of the method's response type.
	reply func() proto.Message
	err   error
}

func (s *stream) SendMsg(req any) error {
	var err error
	switch req := req.(type) {
	case *pb.ReadRowsRequest:
		s.reply = func() proto.Message { return &pb.ReadRowsResponse{} }
		s.replies, err = s.table.read(s.ctx, req)
	case *pb.MutateRowsRequest:
		s.reply = func() proto.Message { return &pb.MutateRowsResponse{} }
		s.replies, err = serve.WriteBulk(s.ctx, s.table.write, req)
	case *pb.SampleRowKeysRequest:
		s.reply = func() proto.Message { return &pb.SampleRowKeysResponse{} }
		s.replies, err = s.table.sample(s.ctx, req)
	default:
		err = errUnserved(req)
	}
	s.err = bt.Status(err)
	return nil // as over a connection, the call's error comes with the first receive
}

func (s *stream) RecvMsg(msg any) error {
	if s.err == nil {
		s.err = s.receive(msg)
	}
	return s.err
}

func (s *stream) receive(msg any) (err error) {
	raw, isRaw := msg.(*bt.Raw)
	if !isRaw {
		return s.replies.RecvMsg(msg)
	}
	reply := s.reply()
	if err := s.replies.RecvMsg(reply); err != nil {
		return err
	}
	if raw.Bytes, err = (proto.MarshalOptions{}).MarshalAppend(raw.Bytes[:0], reply); err != nil {
		return bt.Status(fmt.Errorf("encode a reply: %w", err))
	}
	return nil
}

func (s *stream) Header() (metadata.MD, error) { return nil, nil }
func (s *stream) Trailer() metadata.MD         { return nil }
func (s *stream) CloseSend() error             { return nil }
func (s *stream) Context() context.Context     { return s.ctx }

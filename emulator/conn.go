package emulator

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

var wireCodec = encoding.GetCodecV2(protocodec.Name)

// Conn returns an in-process connection for data and admin RPCs, whose calls
// carry the given caller name. It uses no socket, and no goroutine unless a
// call is delayed, hung or held. Messages are marshalled both ways, by the codec of a
// grpc.ForceCodecV2 option if there is one, so no memory is shared.
//
// Like a connection to the service, it carries 100 calls at once, and the next waits. A stream
// counts until it has been read to its end, or its context has ended.
func (s *Server) Conn(caller string) grpc.ClientConnInterface {
	return &directConn{server: s, caller: caller, streams: make(chan struct{}, maxStreams)}
}

type directConn struct {
	server  *Server
	caller  string
	streams chan struct{} // holds a value for each open stream
}

func (c *directConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	stream, err := c.open(ctx, method, opts)
	if err != nil {
		return err
	}
	defer c.release()
	defer stream.reportMetadata()
	if err := stream.SendMsg(req); err != nil {
		return err
	}
	return stream.RecvMsg(reply)
}

func (c *directConn) NewStream(
	ctx context.Context, _ *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := c.open(ctx, method, opts)
	if err != nil {
		return nil, err
	}
	stream.unwatch = context.AfterFunc(ctx, c.release)
	return stream, nil
}

// open waits until the connection has room for another stream, which the caller must release.
func (c *directConn) open(ctx context.Context, method string, opts []grpc.CallOption) (*directStream, error) {
	if err := c.server.alive(ctx); err != nil {
		return nil, err
	}
	m, err := lookupMethod(method)
	if err := c.acquire(ctx); err != nil {
		return nil, err
	}
	stream := &directStream{conn: c, ctx: ctx, codec: wireCodec, opts: opts, method: m, err: err}
	for _, opt := range opts {
		if force, ok := opt.(grpc.ForceCodecV2CallOption); ok {
			stream.codec = force.CodecV2
		}
	}
	return stream, nil
}

func (c *directConn) acquire(ctx context.Context) error {
	select {
	case c.streams <- struct{}{}: // the usual case, which is cheaper by itself
		return nil
	default:
	}
	select {
	case c.streams <- struct{}{}:
		return nil
	case <-ctx.Done():
	case <-c.server.closed:
	}
	return c.server.alive(ctx)
}

func (c *directConn) release() { <-c.streams }

// directStream does the server's work in the caller's goroutine, one reply for
// each RecvMsg. An abandoned stream therefore leaves no goroutine behind.
type directStream struct {
	conn     *directConn
	ctx      context.Context
	codec    encoding.CodecV2
	opts     []grpc.CallOption
	method   *method
	unwatch  func() bool // nil for a unary call; true if the stream is still to be released
	exchange *exchange   // set by SendMsg
	peeked   *outcome    // the first reply, if Header has waited for it
	replied  bool
	err      error // how the stream ended
}

func (d *directStream) CloseSend() error         { return nil }
func (d *directStream) Context() context.Context { return d.ctx }

// Header waits for the first reply, as gRPC's does.
func (d *directStream) Header() (metadata.MD, error) {
	if d.exchange != nil && d.err == nil && !d.replied && d.peeked == nil {
		first, err := d.next()
		d.peeked = &outcome{first: first, err: err}
	}
	if !d.replied {
		return nil, nil
	}
	return d.exchange.route.metadata(), nil
}

// Trailer names the cluster if the stream ended well with no reply, and so with no header.
func (d *directStream) Trailer() metadata.MD {
	if d.replied || !errors.Is(d.err, io.EOF) {
		return nil
	}
	return d.exchange.route.metadata()
}

// reportMetadata serves the options grpc.Header and grpc.Trailer, when the call has ended.
func (d *directStream) reportMetadata() {
	for _, opt := range d.opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			*opt.HeaderAddr, _ = d.Header()
		case grpc.TrailerCallOption:
			*opt.TrailerAddr = d.Trailer()
		}
	}
}

func (d *directStream) next() (proto.Message, error) {
	if peeked := d.peeked; peeked != nil {
		d.peeked = nil
		return peeked.first, peeked.err
	}
	reply, err := d.exchange.next()
	d.replied = d.replied || reply != nil
	return reply, err
}

func (d *directStream) SendMsg(msg any) error {
	if d.err != nil {
		return nil //nolint:nilerr // as in gRPC, the server's status comes from RecvMsg
	}
	if d.exchange != nil {
		return status.Errorf(codes.Internal, "emulator: %s takes one request", d.method.name)
	}
	req := d.method.newRequest()
	size, err := transfer(d.codec, msg, wireCodec, req)
	if err != nil {
		d.err = err
		return err
	}
	md, _ := metadata.FromOutgoingContext(d.ctx)
	d.exchange = d.conn.server.begin(d.ctx, d.method, d.conn.caller, md, req, size)
	return nil
}

func (d *directStream) RecvMsg(msg any) error {
	if d.err == nil {
		d.err = d.receive(msg)
	}
	if d.err != nil && d.unwatch != nil {
		d.reportMetadata()
		if d.unwatch() {
			d.conn.release()
		}
	}
	return d.err
}

func (d *directStream) receive(msg any) error {
	if d.exchange == nil {
		return status.Error(codes.Internal, "emulator: RecvMsg before the request was sent")
	}
	reply, err := d.next()
	if err != nil {
		return err
	}
	if reply == nil {
		return io.EOF
	}
	size, err := transfer(wireCodec, reply, d.codec, msg)
	d.exchange.stats.sent(size)
	return err
}

// transfer copies src to dst through their wire form, and returns its size.
func transfer(from encoding.CodecV2, src any, to encoding.CodecV2, dst any) (int, error) {
	data, err := from.Marshal(src)
	if err != nil {
		return 0, status.Errorf(codes.Internal, "emulator: marshal: %v", err)
	}
	defer data.Free()
	size := data.Len()
	if size > maxMessageBytes {
		return 0, status.Errorf(codes.ResourceExhausted, "message of %d bytes is larger than the limit of %d",
			size, maxMessageBytes)
	}
	if err := to.Unmarshal(data, dst); err != nil {
		return 0, status.Errorf(codes.Internal, "emulator: unmarshal: %v", err)
	}
	return size, nil
}

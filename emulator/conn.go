package emulator

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

var wireCodec = encoding.GetCodecV2(protocodec.Name)

// Conn returns an in-process connection for data and admin RPCs, whose calls
// carry the given caller name. It uses no socket, and no goroutine unless a
// call is delayed, hung or held. Messages are marshalled both ways, by the codec of a
// grpc.ForceCodecV2 option if there is one, so no memory is shared.
func (s *Server) Conn(caller string) grpc.ClientConnInterface {
	return &directConn{server: s, caller: caller}
}

type directConn struct {
	server *Server
	caller string
}

func (c *directConn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	stream, err := c.NewStream(ctx, nil, method, opts...)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(req); err != nil {
		return err
	}
	return stream.RecvMsg(reply)
}

func (c *directConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if err := c.server.alive(ctx); err != nil {
		return nil, err
	}
	stream := &directStream{conn: c, ctx: ctx, codec: wireCodec}
	stream.method, stream.err = lookupMethod(method)
	for _, opt := range opts {
		if force, ok := opt.(grpc.ForceCodecV2CallOption); ok {
			stream.codec = force.CodecV2
		}
	}
	return stream, nil
}

// directStream does the server's work in the caller's goroutine, one reply for
// each RecvMsg. An abandoned stream therefore leaves nothing behind.
type directStream struct {
	conn     *directConn
	ctx      context.Context
	codec    encoding.CodecV2
	method   *method
	exchange *exchange // set by SendMsg
	err      error     // how the stream ended
}

func (d *directStream) Header() (metadata.MD, error) { return metadata.MD{}, nil }
func (d *directStream) Trailer() metadata.MD         { return nil }
func (d *directStream) CloseSend() error             { return nil }
func (d *directStream) Context() context.Context     { return d.ctx }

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
	return d.err
}

func (d *directStream) receive(msg any) error {
	if d.exchange == nil {
		return status.Error(codes.Internal, "emulator: RecvMsg before the request was sent")
	}
	reply, err := d.exchange.next()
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
		return 0, status.Errorf(codes.ResourceExhausted, "message of %d bytes is larger than the limit of %d", size, maxMessageBytes)
	}
	if err := to.Unmarshal(data, dst); err != nil {
		return 0, status.Errorf(codes.Internal, "emulator: unmarshal: %v", err)
	}
	return size, nil
}

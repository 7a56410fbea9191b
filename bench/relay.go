package main

import (
	"errors"
	"io"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// frameCodec hands a message's frames on without decoding or copying them.
type frameCodec struct{}

func (frameCodec) Name() string { return "proto" }

func (frameCodec) Marshal(v any) (mem.BufferSlice, error) { return *v.(*mem.BufferSlice), nil }

func (frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	data.Ref()
	*v.(*mem.BufferSlice) = data
	return nil
}

// StartRelay returns the address of the least that a sidecar could be: a gRPC server that forwards each call
// to upstream. It has the sidecar's windows, buffers and workers, so that those earn the sidecar nothing.
func (c *Child) StartRelay(upstream string, addr *string) error {
	conn, err := grpc.NewClient("passthrough:///"+upstream,
		grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(frameCodec{}), grpc.MaxCallRecvMsgSize(bt.MaxMessage)),
		grpc.WithStaticStreamWindowSize(bt.StreamWindow), grpc.WithStaticConnWindowSize(bt.ConnWindow),
		grpc.WithReadBufferSize(bt.SocketBuffer), grpc.WithWriteBufferSize(bt.SocketBuffer))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0") //nolint:noctx // it ends with the process
	if err != nil {
		return err
	}
	const workers = 32
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(frameCodec{}), grpc.MaxRecvMsgSize(bt.MaxMessage), grpc.NumStreamWorkers(workers),
		grpc.StaticStreamWindowSize(bt.StreamWindow), grpc.StaticConnWindowSize(bt.ConnWindow),
		grpc.ReadBufferSize(bt.SocketBuffer), grpc.WriteBufferSize(bt.SocketBuffer),
		grpc.UnknownServiceHandler(func(_ any, in grpc.ServerStream) error { return forward(conn, in) }))
	go func() { _ = server.Serve(listener) }()
	*addr = listener.Addr().String()
	return nil
}

// forward relays a call that has one request, on one goroutine.
func forward(conn *grpc.ClientConn, in grpc.ServerStream) error {
	var msg mem.BufferSlice
	if err := in.RecvMsg(&msg); err != nil {
		return err
	}
	method, _ := grpc.MethodFromServerStream(in)
	md, _ := metadata.FromIncomingContext(in.Context())
	out, err := bt.OpenStream(metadata.NewOutgoingContext(in.Context(), md), conn, method, &msg)
	for err == nil {
		err = out.RecvMsg(&msg)
		if err == nil {
			err = in.SendMsg(&msg)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Pid returns the child's process id.
func (c *Child) Pid(_ bool, pid *int) error {
	*pid = os.Getpid()
	return nil
}

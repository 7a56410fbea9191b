package dualwrite

import (
	"context"
	"fmt"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Client returns a stock client for the source's instance, whose calls go through the proxy in
// process. With several migrations it is the first one's instance. Closing the proxy closes it.
func (p *Proxy) Client(ctx context.Context) (*bigtable.Client, error) {
	source := p.engines[0].cfg.Source
	return p.ClientFor(ctx, source.Project, source.Instance, source.AppProfile)
}

// ClientFor is like [Proxy.Client] for any instance and app profile. Writes for tenants that have
// left pending use the configured app profile whatever is given here; reads keep this one.
func (p *Proxy) ClientFor(ctx context.Context, project, instance, appProfile string) (*bigtable.Client, error) {
	conn, err := p.Conn()
	if err != nil {
		return nil, err
	}
	client, err := bigtable.NewClientWithConfig(context.WithoutCancel(ctx), project, instance, bigtable.ClientConfig{
		AppProfile: appProfile, MetricsProvider: bigtable.NoopMetricsProvider{},
		DisableDirectAccess: true, DisableSession: true,
	}, option.WithGRPCConn(conn), option.WithoutAuthentication())
	if err != nil {
		return nil, fmt.Errorf("create the client: %w", err)
	}
	return client, nil
}

// AdminClient is like [Proxy.Client] for the table admin API. It shows the table as the application knows it, and
// its DropRowRange and DropAllRows go through the protocol. For another instance, or the instance admin API, give
// [Proxy.Conn] to the stock client.
//
//nolint:staticcheck // Most applications use the deprecated type, and its TableAdminClientV2 gives the new one.
func (p *Proxy) AdminClient(ctx context.Context) (*bigtable.AdminClient, error) {
	conn, err := p.Conn()
	if err != nil {
		return nil, err
	}
	source := p.engines[0].cfg.Source
	admin, err := bigtable.NewAdminClient(context.WithoutCancel(ctx), source.Project, source.Instance,
		option.WithGRPCConn(conn), option.WithoutAuthentication())
	if err != nil {
		return nil, fmt.Errorf("create the admin client: %w", err)
	}
	return admin, nil
}

// Conn returns a connection whose calls go through the proxy in process, for Bigtable's generated gRPC
// clients. Closing the proxy closes it.
func (p *Proxy) Conn() (*grpc.ClientConn, error) {
	// The connection never dials: its interceptors answer every call.
	conn, err := grpc.NewClient("passthrough:///btmigrate", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(p.interceptUnary), grpc.WithStreamInterceptor(p.interceptStream))
	if err != nil {
		return nil, err
	}
	if err := p.own(conn.Close); err != nil {
		return nil, err
	}
	return conn, nil
}

// own has closer run when the proxy closes, or at once if it has.
func (p *Proxy) own(closer func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed.Load() {
		_ = closer() // nothing has used it
		return errClosed
	}
	p.closers = append(p.closers, closer)
	return nil
}

func (p *Proxy) interceptUnary(
	ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption,
) error {
	return p.unary(ctx, method, req.(proto.Message), reply.(proto.Message))
}

func (p *Proxy) interceptStream(
	ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, _ grpc.Streamer, _ ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if desc.ClientStreams {
		return nil, errSessions
	}
	return &localStream{ctx: ctx, proxy: p, method: method}, nil
}

var errSessions = status.Error(codes.Unimplemented, "btmigrate: the proxy does not serve Bigtable's session protocol")

// localStream is a server-streaming call that the proxy answers on the caller's goroutine.
type localStream struct {
	ctx     context.Context
	proxy   *Proxy
	method  string
	replies replies
	err     error
}

func (s *localStream) SendMsg(req any) error {
	s.replies, s.err = s.proxy.stream(s.ctx, s.method, req.(proto.Message))
	return nil // as over a connection, the call's error comes with the first receive
}

func (s *localStream) RecvMsg(msg any) error {
	if s.err == nil {
		s.err = s.replies.RecvMsg(msg)
	}
	return s.err
}

func (s *localStream) Header() (metadata.MD, error) { return nil, nil }
func (s *localStream) Trailer() metadata.MD         { return nil }
func (s *localStream) CloseSend() error             { return nil }
func (s *localStream) Context() context.Context     { return s.ctx }

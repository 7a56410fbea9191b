package emulator

import (
	"context"
	"fmt"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// Client returns a stock data client for this server. It looks up no
// credentials, exports no metrics and contacts nothing else. It goes through
// the listener if there is one. Its connection ends with the server at the latest.
func (s *Server) Client(ctx context.Context, project, instance string) (*bigtable.Client, error) {
	return s.ProfileClient(ctx, project, instance, "")
}

// ProfileClient is like [Server.Client], through an app profile.
func (s *Server) ProfileClient(ctx context.Context, project, instance, profile string) (*bigtable.Client, error) {
	opts, err := s.clientOptions()
	if err != nil {
		return nil, err
	}
	return bigtable.NewClientWithConfig(ctx, project, instance, bigtable.ClientConfig{
		AppProfile:          profile,
		MetricsProvider:     bigtable.NoopMetricsProvider{},
		DisableDirectAccess: true,
		DisableSession:      true,
	}, opts...)
}

// AdminClient is like [Server.Client], for the table admin API.
//
//nolint:staticcheck // Most applications use the deprecated type, and its TableAdminClientV2 gives the new one.
func (s *Server) AdminClient(ctx context.Context, project, instance string) (*bigtable.AdminClient, error) {
	opts, err := s.clientOptions()
	if err != nil {
		return nil, err
	}
	return bigtable.NewAdminClient(ctx, project, instance, opts...)
}

// InstanceAdminClient is like [Server.Client], for the instance admin API.
//
//nolint:staticcheck // As for AdminClient.
func (s *Server) InstanceAdminClient(ctx context.Context, project string) (*bigtable.InstanceAdminClient, error) {
	opts, err := s.clientOptions()
	if err != nil {
		return nil, err
	}
	return bigtable.NewInstanceAdminClient(ctx, project, opts...)
}

func (s *Server) clientOptions() ([]option.ClientOption, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isDone(s.closed) {
		return nil, errClosed
	}
	target := s.addr
	opts := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes)),
	}
	if s.grpc == nil {
		target = "in-memory"
		opts = append(opts, divertTo(s.Conn(""))...)
	}
	conn, err := grpc.NewClient("passthrough:///"+target, opts...)
	if err != nil {
		return nil, fmt.Errorf("emulator: connect: %w", err)
	}
	s.conns = append(s.conns, conn)
	return []option.ClientOption{option.WithGRPCConn(conn), option.WithoutAuthentication()}, nil
}

// divertTo makes a ClientConn hand every call to conn, so that it never dials.
// The stock clients accept only the concrete type.
func divertTo(conn grpc.ClientConnInterface) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithUnaryInterceptor(func(
			ctx context.Context, method string, req, reply any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, opts ...grpc.CallOption,
		) error {
			return conn.Invoke(ctx, method, req, reply, opts...)
		}),
		grpc.WithStreamInterceptor(func(
			ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn,
			method string, _ grpc.Streamer, opts ...grpc.CallOption,
		) (grpc.ClientStream, error) {
			return conn.NewStream(ctx, desc, method, opts...)
		}),
	}
}

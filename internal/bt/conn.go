// Package bt talks to Bigtable at the gRPC layer.
//
// The stock client hides its mutations and filters and retries writes that are not repeatable, so
// the product works below it. Nothing here retries a write unless the caller asks for that.
package bt

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/api/option"
	"google.golang.org/api/option/internaloption"
	gtransport "google.golang.org/api/transport/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/btmigrate/btmigrate/config"
)

// Limits of the service.
const (
	MaxMessage     = 256 << 20
	MaxMutations   = 100_000
	MaxKey         = 4 << 10
	MaxFilterSize  = 20_480
	MaxFilterDepth = 20
)

// Settings of every gRPC transport. Left to size its windows itself, gRPC follows each reply with a
// ping, which on a quiet connection doubles the packets.
const (
	// StreamWindow is how far a scan may run ahead of its reader: 200 MB/s over a round trip of 5 ms.
	StreamWindow = 1 << 20
	ConnWindow   = 16 << 20
	// SocketBuffer is how much one system call moves.
	SocketBuffer = 256 << 10
)

// Conn is a connection, or a pool of them, to one Bigtable endpoint.
type Conn interface {
	grpc.ClientConnInterface
	Close() error
}

// API selects an endpoint of the service and the size of the pool that is dialled to it.
type API struct {
	host, scope string
	pool        int
}

// The APIs that the product dials.
var (
	// Data carries application traffic and jobs.
	Data = API{"bigtable", "https://www.googleapis.com/auth/bigtable.data", 10}
	// Light is the data API for the small, steady load of the control and journal tables.
	Light = API{"bigtable", "https://www.googleapis.com/auth/bigtable.data", 2}
	// Admin manages tables and reads app profiles.
	Admin = API{"bigtableadmin", "https://www.googleapis.com/auth/bigtable.admin", 1}
)

// Dial connects to where t lives. For an emulator it looks up no credentials.
func Dial(ctx context.Context, cfg config.Config, t config.Table, api API) (Conn, error) {
	conn, err := dial(ctx, cfg, t, api)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", t.InstanceName(), err)
	}
	return conn, nil
}

func dial(ctx context.Context, cfg config.Config, t config.Table, api API) (Conn, error) {
	if cfg.Dial != nil {
		conn, err := cfg.Dial(ctx, t)
		return borrowed{conn}, err
	}
	transport := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallSendMsgSize(MaxMessage), grpc.MaxCallRecvMsgSize(MaxMessage)),
		grpc.WithStaticStreamWindowSize(StreamWindow), grpc.WithStaticConnWindowSize(ConnWindow),
		grpc.WithReadBufferSize(SocketBuffer), grpc.WithWriteBufferSize(SocketBuffer),
	}
	if addr := EmulatorAddr(t); addr != "" {
		return grpc.NewClient("passthrough:///"+addr,
			append(transport, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	}
	opts := []option.ClientOption{
		internaloption.WithDefaultEndpointTemplate(api.host + ".UNIVERSE_DOMAIN:443"),
		internaloption.WithDefaultMTLSEndpoint(api.host + ".mtls.googleapis.com:443"),
		internaloption.WithDefaultUniverseDomain("googleapis.com"),
		internaloption.EnableNewAuthLibrary(),
		internaloption.EnableJwtWithScope(),
		option.WithScopes(api.scope),
		option.WithUserAgent("btmigrate"),
		option.WithGRPCConnectionPool(api.pool),
	}
	for _, opt := range transport {
		opts = append(opts, option.WithGRPCDialOption(opt))
	}
	// Credentials keep this context for their refreshes, long after the caller's has ended.
	return gtransport.DialPool(context.WithoutCancel(ctx), append(opts, cfg.ClientOptions...)...)
}

// EmulatorAddr returns the host and port of t's emulator, or "" for the real service.
func EmulatorAddr(t config.Table) string {
	addr := t.Emulator()
	if _, rest, ok := strings.Cut(addr, "://"); ok {
		return strings.TrimPrefix(rest, "/")
	}
	return addr
}

// borrowed is a connection that its owner closes.
type borrowed struct{ grpc.ClientConnInterface }

func (borrowed) Close() error { return nil }

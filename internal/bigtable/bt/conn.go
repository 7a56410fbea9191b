// Package bt talks to Bigtable at the gRPC layer.
//
// The stock client hides its mutations and filters and retries writes that are not repeatable, so
// the product works below it. Nothing here retries a write unless the caller asks for that.
package bt

import (
	"context"
	"fmt"
	"strings"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/api/option"
	"google.golang.org/api/option/internaloption"
	gtransport "google.golang.org/api/transport/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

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

// API selects an endpoint of the service, and how many connections are dialled to it.
type API struct {
	host, scope  string
	fewest, most int
	pinged       bool // it has PingAndWarm
}

const (
	dataScope  = "https://www.googleapis.com/auth/bigtable.data"
	adminScope = "https://www.googleapis.com/auth/bigtable.admin"
)

// The APIs that the product dials.
var (
	// Data carries application traffic and jobs.
	Data = API{host: "bigtable", scope: dataScope, fewest: 4, most: 64, pinged: true}
	// Light is the data API for the small, steady load of the control and journal tables. The journal
	// is busy while the target is sick.
	Light = API{host: "bigtable", scope: dataScope, fewest: 2, most: 16, pinged: true}
	// Admin manages tables and reads app profiles.
	Admin = API{host: "bigtableadmin", scope: adminScope, fewest: 1, most: 1}
)

// keepalives end a connection that has gone silent under its calls, at the pace of Google's Java client.
var keepalives = keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 10 * time.Second}

// Dial connects to where t lives, and warms the connections for t's app profile in the background.
// For an emulator it looks up no credentials.
func Dial(ctx context.Context, cfg config.Config, t config.Table, api API) (Conn, error) {
	conn, err := dial(ctx, cfg, t, api)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", t.InstanceName(), err)
	}
	return conn, nil
}

func dial(ctx context.Context, cfg config.Config, t config.Table, api API) (*pool, error) {
	if cfg.Dial != nil {
		conn, err := cfg.Dial(ctx, t)
		if err != nil {
			return nil, err
		}
		return borrow(conn, shareStreams(conn)), nil
	}
	if addr := EmulatorAddr(t); addr != "" {
		return dialEmulator(addr, api)
	}
	return dialService(ctx, cfg, t, api)
}

func transportOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallSendMsgSize(MaxMessage), grpc.MaxCallRecvMsgSize(MaxMessage)),
		grpc.WithStaticStreamWindowSize(StreamWindow), grpc.WithStaticConnWindowSize(ConnWindow),
		grpc.WithReadBufferSize(SocketBuffer), grpc.WithWriteBufferSize(SocketBuffer), experimental.WithBufferPool(&frames),
		// A retry policy from the resolver could send a write twice, and report one success. gRPC still sends again
		// what no server has seen.
		grpc.WithDisableRetry(),
	}
}

// dialEmulator sends no pings and no keepalives, for which Google's emulator would close the connection.
func dialEmulator(addr string, api API) (*pool, error) {
	opts := append(transportOptions(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	dialOne := func() (*grpc.ClientConn, error) { return grpc.NewClient("passthrough:///"+addr, opts...) }
	conn, err := dialOne()
	if err != nil {
		return nil, err
	}
	return newPool([]*grpc.ClientConn{conn}, poolSpec{most: api.most, dial: dialOne}), nil
}

func dialService(ctx context.Context, cfg config.Config, t config.Table, api API) (*pool, error) {
	opts := []option.ClientOption{
		internaloption.WithDefaultEndpointTemplate(api.host + ".UNIVERSE_DOMAIN:443"),
		internaloption.WithDefaultMTLSEndpoint(api.host + ".mtls.googleapis.com:443"),
		internaloption.WithDefaultUniverseDomain("googleapis.com"),
		internaloption.EnableNewAuthLibrary(),
		internaloption.EnableJwtWithScope(),
		option.WithScopes(api.scope),
		option.WithUserAgent("btmigrate"),
		option.WithGRPCConnectionPool(api.fewest),
		option.WithGRPCDialOption(grpc.WithKeepaliveParams(keepalives)),
	}
	for _, opt := range transportOptions() {
		opts = append(opts, option.WithGRPCDialOption(opt))
	}
	opts = append(opts, cfg.ClientOptions...)
	// Credentials keep this context for their refreshes, long after the caller's has ended.
	ctx = context.WithoutCancel(ctx)
	first, err := gtransport.DialPool(ctx, opts...)
	if err != nil {
		return nil, err
	}
	conns := make([]*grpc.ClientConn, first.Num())
	for i := range conns {
		conns[i] = first.Conn() // they take turns
	}
	opts = append(opts, option.WithGRPCConnectionPool(1))
	spec := poolSpec{most: api.most}
	spec.dial = func() (*grpc.ClientConn, error) {
		one, err := gtransport.DialPool(ctx, opts...)
		if err != nil {
			return nil, err
		}
		return one.Conn(), nil
	}
	if api.pinged {
		spec.ping = pinger(t)
	}
	return newPool(conns, spec), nil
}

// pinger returns a function that warms a connection for t. A refusal is an answer too, so it needs
// no permission.
func pinger(t config.Table) func(context.Context, *grpc.ClientConn) bool {
	req := &pb.PingAndWarmRequest{Name: t.InstanceName(), AppProfileId: t.AppProfile}
	md := Headers("name", req.Name, req.AppProfileId)
	return func(ctx context.Context, conn *grpc.ClientConn) bool {
		_, err := pb.NewBigtableClient(conn).PingAndWarm(metadata.NewOutgoingContext(ctx, md), req)
		return !unanswered(err)
	}
}

// EmulatorAddr returns the host and port of t's emulator, or "" for the real service.
func EmulatorAddr(t config.Table) string {
	addr := t.Emulator()
	if _, rest, ok := strings.Cut(addr, "://"); ok {
		return strings.TrimPrefix(rest, "/")
	}
	return addr
}

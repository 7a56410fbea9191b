// Package emulator is an in-memory Cloud Bigtable for tests, with fault
// injection.
//
// Cells are stored by Google's bttest. This package stands in front of it and
// follows the service where bttest does not: rows are read and written
// atomically, limits are enforced, error codes are the service's, scans stream
// in pieces, and garbage is collected only on request. It shares no code with
// the rest of the module, so that it can serve as an oracle for it.
package emulator

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// CallerHeader is the metadata key with which a caller that has no named
// [Server.Conn] gives its name, for [Match.Caller].
const CallerHeader = "x-emulator-caller"

// minPingInterval lets clients send keepalives as often as Google's do, with room to spare.
const minPingInterval = 10 * time.Second

// Options configures a Server. The zero value listens on a free loopback port.
type Options struct {
	// Listen is a loopback host:port. The default is 127.0.0.1:0.
	Listen string
	// InMemory opens no listener. Such a server can run inside a
	// testing/synctest bubble, whose virtual time is then its clock.
	InMemory bool
}

// Server is a running emulator. It holds any number of projects, instances and
// tables, and is safe for concurrent use.
type Server struct {
	db       *database
	rules    ruleSet
	stats    statsSet
	features featureParser

	addr string
	grpc *grpc.Server // nil when in memory

	closed chan struct{}
	mu     sync.Mutex // orders additions to tasks and conns against Close
	tasks  sync.WaitGroup
	conns  []*grpc.ClientConn
}

var errClosed = status.Error(codes.Unavailable, "emulator: the server is closed")

// Start starts an empty emulator. The caller must Close it.
func Start(opts Options) (*Server, error) {
	if opts.InMemory && opts.Listen != "" {
		return nil, fmt.Errorf("emulator: an in-memory server cannot listen on %q", opts.Listen)
	}
	cells, err := newStore()
	if err != nil {
		return nil, fmt.Errorf("emulator: start bttest: %w", err)
	}
	s := &Server{db: newDatabase(cells), closed: make(chan struct{})}
	if opts.InMemory {
		return s, nil
	}
	listener, err := listenOnLoopback(opts.Listen)
	if err != nil {
		return nil, fmt.Errorf("emulator: %w", err)
	}
	s.addr = listener.Addr().String()
	s.grpc = grpc.NewServer(
		grpc.UnknownServiceHandler(s.serveStream),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxSendMsgSize(maxMessageBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime: minPingInterval, PermitWithoutStream: true,
		}),
		grpc.WaitForHandlers(true),
	)
	s.spawn(func() { _ = s.grpc.Serve(listener) }) // ends with Close
	return s, nil
}

func listenOnLoopback(addr string) (net.Listener, error) {
	if addr == "" {
		addr = "127.0.0.1:0"
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("listen address must be host:port, such as 127.0.0.1:8086: %w", err)
	}
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if ip, err := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
		return nil, fmt.Errorf("refusing to listen on %q: there is no authentication, "+
			"so the address must be loopback, such as 127.0.0.1:8086", addr)
	}
	return net.Listen("tcp", net.JoinHostPort(host, port))
}

// Addr returns the listener's host:port, as BIGTABLE_EMULATOR_HOST takes it.
// It is empty for an in-memory server.
func (s *Server) Addr() string { return s.addr }

// Close stops the server and waits for its goroutines. Calls that are delayed,
// hung or held fail with Unavailable, and late writes are dropped. It may be
// called more than once.
func (s *Server) Close() {
	s.mu.Lock()
	if !isDone(s.closed) {
		close(s.closed)
	}
	conns := s.conns
	s.conns = nil
	s.mu.Unlock()

	for _, conn := range conns {
		_ = conn.Close() // its client may have closed it already
	}
	if s.grpc != nil {
		s.grpc.Stop()
	}
	s.tasks.Wait()
}

// spawn runs task in a goroutine that Close waits for, unless the server is closed.
func (s *Server) spawn(task func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !isDone(s.closed) {
		s.tasks.Go(task)
	}
}

// serveStream serves every RPC of the listener. On the wire a unary call is a
// stream with one reply.
func (s *Server) serveStream(_ any, stream grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(stream)
	m, err := lookupMethod(name)
	if err != nil {
		return err
	}
	req := m.newRequest()
	if err := stream.RecvMsg(req); err != nil {
		return err
	}
	md, _ := metadata.FromIncomingContext(stream.Context())
	x := s.begin(stream.Context(), m, "", md, req, proto.Size(req))
	for first := true; ; first = false {
		reply, err := x.next()
		if first && err == nil {
			nameCluster(stream, x.route, reply != nil)
		}
		if reply == nil {
			return err
		}
		x.stats.sent(proto.Size(reply))
		if err := stream.SendMsg(reply); err != nil {
			return err
		}
	}
}

// nameCluster names the cluster in the header, or in the trailer of a stream that has no reply.
// Google's clients look in both places.
func nameCluster(stream grpc.ServerStream, r route, hasReply bool) {
	if hasReply {
		_ = stream.SetHeader(r.metadata()) // it fails only if the stream has ended, and then so does the reply
	} else {
		stream.SetTrailer(r.metadata())
	}
}

// alive returns the status of a call that can no longer go on, or nil.
func (s *Server) alive(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	if isDone(s.closed) {
		return errClosed
	}
	return nil
}

// await receives from c, unless the call or the server ends first.
func await[T any](ctx context.Context, s *Server, c <-chan T) (value T, err error) {
	select {
	case value = <-c:
	case <-ctx.Done():
	case <-s.closed:
	}
	return value, s.alive(ctx)
}

func isDone(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

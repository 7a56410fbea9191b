package bt

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/big"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/oauth2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	"github.com/btmigrate/btmigrate/config"
)

// service stands in for Bigtable on the production path: with TLS and a token, over connections in
// memory that can go silent.
type service struct {
	pb.UnimplementedBigtableServer
	table *Table
	conn  Conn

	mu      sync.Mutex
	sockets []*socket
	pings   []string // their requests
	lastMD  metadata.MD
	gate    chan struct{} // writes wait for it, if it is set
	waiting atomic.Int32
}

// socket is the client's end of a connection. Once silent, it loses all that is written to it.
type socket struct {
	net.Conn
	silent, closed atomic.Bool
}

func (s *socket) Write(b []byte) (int, error) {
	if s.silent.Load() {
		return len(b), nil
	}
	return s.Conn.Write(b)
}

func (s *socket) Close() error {
	s.closed.Store(true)
	return s.Conn.Close()
}

func (s *service) PingAndWarm(_ context.Context, req *pb.PingAndWarmRequest) (*pb.PingAndWarmResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pings = append(s.pings, req.Name+" "+req.AppProfileId)
	return &pb.PingAndWarmResponse{}, nil
}

func (s *service) MutateRow(ctx context.Context, _ *pb.MutateRowRequest) (*pb.MutateRowResponse, error) {
	s.mu.Lock()
	s.lastMD, _ = metadata.FromIncomingContext(ctx)
	gate := s.gate
	s.mu.Unlock()
	if gate != nil {
		s.waiting.Add(1)
		<-gate
	}
	return &pb.MutateRowResponse{}, nil
}

func (s *service) open() []*socket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.sockets), func(s *socket) bool { return s.closed.Load() })
}

func (s *service) write(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	return s.table.Mutate(ctx, "key", DeleteRow())
}

func certificate(t *testing.T) (tls.Certificate, *x509.CertPool) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(nil, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	cert, _ := x509.ParseCertificate(der)
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, roots
}

func withService(t *testing.T, test func(*testing.T, *service)) {
	t.Setenv("BIGTABLE_EMULATOR_HOST", "")
	synctest.Test(t, func(t *testing.T) {
		cert, roots := certificate(t)
		s := &service{}
		server := grpc.NewServer(
			grpc.Creds(credentials.NewServerTLSFromCert(&cert)),
			grpc.MaxConcurrentStreams(100),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}),
		)
		pb.RegisterBigtableServer(server, s)
		listener := bufconn.Listen(1 << 20)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		dialer := func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := listener.DialContext(ctx)
			if err != nil {
				return nil, err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.sockets = append(s.sockets, &socket{Conn: conn})
			return s.sockets[len(s.sockets)-1], nil
		}
		cfg := config.Config{ClientOptions: []option.ClientOption{
			option.WithEndpoint("127.0.0.1:443"), option.WithTelemetryDisabled(),
			option.WithTokenSource(oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "token"})),
			option.WithGRPCDialOption(grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, ""))),
			option.WithGRPCDialOption(grpc.WithNoProxy()),
			option.WithGRPCDialOption(grpc.WithContextDialer(dialer)),
		}}
		var err error
		s.conn, err = Dial(t.Context(), cfg, config.Table{Project: "p", Instance: "i", AppProfile: "app"}, Data)
		if err != nil {
			t.Fatal(err)
		}
		defer s.conn.Close()
		s.table = NewTable(s.conn, "a/b", "app")
		time.Sleep(time.Second)
		test(t, s)
	})
}

func TestCallsCarryCredentialsAndRouting(t *testing.T) {
	withService(t, func(t *testing.T, s *service) {
		if err := s.write(t.Context()); err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(s.lastMD["authorization"], s.lastMD["x-goog-request-params"])
		if got != "[Bearer token] [table_name=a%2Fb&app_profile_id=app]" {
			t.Errorf("the server saw %s", got)
		}
	})
}

func TestConnectionsAreWarmedAndKeptWarm(t *testing.T) {
	withService(t, func(t *testing.T, s *service) {
		for _, rounds := range []int{1, 2} {
			s.mu.Lock()
			pings := slices.Clone(s.pings)
			s.mu.Unlock()
			want := slices.Repeat([]string{"projects/p/instances/i app"}, rounds*Data.fewest)
			if !slices.Equal(pings, want) || len(s.open()) != Data.fewest {
				t.Errorf("round %d: %d connections sent %q", rounds, len(s.open()), pings)
			}
			time.Sleep(warmEvery)
		}
	})
}

func TestASilentConnectionStopsTakingCallsAndIsReplaced(t *testing.T) {
	withService(t, func(t *testing.T, s *service) {
		dead := s.open()[0]
		dead.silent.Store(true)
		failed := 0
		for range 600 {
			if s.write(t.Context()) != nil {
				failed++
			}
			time.Sleep(100 * time.Millisecond)
		}
		if failed != 1 {
			t.Errorf("%d calls failed, want only the one that found the connection dead", failed)
		}
		if !dead.closed.Load() || len(s.open()) != Data.fewest {
			t.Errorf("closed: %v, with %d connections open", dead.closed.Load(), len(s.open()))
		}
	})
}

func TestAPoolGrowsWithItsLoadAndShrinksAgain(t *testing.T) {
	withService(t, func(t *testing.T, s *service) {
		const calls = 600 // more than the first connections can carry
		gate := make(chan struct{})
		s.mu.Lock()
		s.gate = gate
		s.mu.Unlock()
		var writers sync.WaitGroup
		for range calls {
			writers.Go(func() {
				if err := s.table.Mutate(t.Context(), "key", DeleteRow()); err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		if got, conns := s.waiting.Load(), len(s.open()); got != calls || conns > calls/busyCalls+1 {
			t.Errorf("%d of %d calls reached the server, over %d connections", got, calls, conns)
		}
		close(gate)
		writers.Wait()
		time.Sleep(20 * shrinkEvery)
		if got := len(s.open()); got != Data.fewest {
			t.Errorf("%d connections are left", got)
		}
	})
}

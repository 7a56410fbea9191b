package bt_test

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/testbed"
	"github.com/btmigrate/btmigrate/row"
)

func keysOf(b *testbed.Bed, read bt.Read) (keys []string, err error) {
	err = bt.NewTable(b.Server.Conn(""), b.Config.Source.Name(), "").Each(b.Ctx, read, func(r row.Row) error {
		keys = append(keys, r.Key)
		return nil
	})
	return keys, err
}

func TestAScanResumesWithoutRepeatingOrSkipping(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		all := b.Fill(300, 1, strings.Repeat("t", 3000), "z") // more keys than one request may name
		keys := all[:300]
		for _, fault := range []emulator.Fault{{AfterRows: 7}, {AfterRows: 50, Hang: true}, {AfterRows: 1, Times: 300}} {
			for _, reversed := range []bool{false, true} {
				heal := b.Server.Inject(fault)
				got, err := keysOf(b, bt.Read{Ranges: bt.Points(keys), Reversed: reversed, ReadOptions: bt.ReadOptions{Page: 3, Retry: true, Stall: time.Second}})
				if heal(); reversed {
					slices.Reverse(got)
				}
				if err != nil || !slices.Equal(got, keys) {
					t.Errorf("%+v, reversed %v: got %d rows (%v)", fault, reversed, len(got), err)
				}
			}
		}
	})
}

func TestAScanThatIsSlowToAnswerGetsLongerEachTime(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 1, "acme")
		b.Server.Inject(emulator.Fault{Latency: 5 * time.Second})
		read := bt.Read{Ranges: []row.Range{{}}, ReadOptions: bt.ReadOptions{Retry: true, Stall: time.Second}}
		if _, err := keysOf(b, read); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("with a fixed wait the scan gave %v", err)
		}
		read.LongestStall = 8 * time.Second
		if got, err := keysOf(b, read); err != nil || !slices.Equal(got, keys) {
			t.Errorf("got %q (%v)", got, err)
		}
	})
}

func TestNoRangesReadNothing(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(3, 1, "acme")
		if got, err := keysOf(b, bt.Read{}); err != nil || len(got) != 0 || b.Server.Stats(testbed.Source).Calls["ReadRows"] != 0 {
			t.Errorf("got %q (%v)", got, err)
		}
	})
}

// The production path, pointed at a loopback server with a certificate and a fixed token.
func TestDiallingTheServiceUsesCredentialsAndAPool(t *testing.T) {
	t.Setenv("BIGTABLE_EMULATOR_HOST", "")
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(nil, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	cert, _ := x509.ParseCertificate(der)
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private})),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			from, _ := peer.FromContext(stream.Context())
			md, _ := metadata.FromIncomingContext(stream.Context())
			return status.Errorf(codes.Unimplemented, "%v %v|%v", md["authorization"], md["x-goog-request-params"], from.Addr)
		}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	cfg := config.Config{ClientOptions: []option.ClientOption{
		option.WithEndpoint(listener.Addr().String()), option.WithTelemetryDisabled(),
		option.WithTokenSource(oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "token"})),
		option.WithGRPCDialOption(grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, ""))),
		option.WithGRPCDialOption(grpc.WithNoProxy()),
	}}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	conn, err := bt.Dial(ctx, cfg, config.Table{}, bt.Data)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	ports := map[string]bool{}
	for range 20 {
		err := bt.NewTable(conn, "a/b", "p").Mutate(ctx, "key", bt.DeleteRow())
		seen, port, _ := strings.Cut(status.Convert(err).Message(), "|")
		if ports[port] = true; seen != "[Bearer token] [table_name=a%2Fb&app_profile_id=p]" {
			t.Fatalf("the server saw %v", err)
		}
	}
	if len(ports) != 10 {
		t.Errorf("the calls used %d connections, want 10", len(ports))
	}
}

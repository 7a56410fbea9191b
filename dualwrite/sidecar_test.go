package dualwrite_test

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// sidecar runs a sidecar until the test ends, and returns its gRPC target.
func sidecar(b *testbed.Bed, s dualwrite.Sidecar, cfg config.Config) string {
	ctx, cancel := context.WithCancel(b.Ctx)
	addrs := make(chan net.Addr, 1)
	s.OnListen = func(_ *dualwrite.Proxy, addr net.Addr) { addrs <- addr }
	done := inBackground(func() error { return dualwrite.RunSidecar(ctx, s, cfg) })
	select {
	case err := <-done:
		cancel()
		b.T.Fatalf("the sidecar did not start: %v", err)
		return ""
	case addr := <-addrs:
		b.T.Cleanup(func() {
			cancel()
			b.Must(<-done)
		})
		if addr.Network() == "unix" {
			return "unix:" + addr.String()
		}
		return addr.String()
	}
}

func dial(b *testbed.Bed, target string, creds credentials.TransportCredentials) *grpc.ClientConn {
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
	b.Must(err)
	b.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

func stockClient(b *testbed.Bed, conn *grpc.ClientConn) *bigtable.Client {
	client, err := bigtable.NewClientWithConfig(b.Ctx, "demo", "demo",
		bigtable.ClientConfig{
			MetricsProvider: bigtable.NoopMetricsProvider{}, DisableDirectAccess: true, DisableSession: true,
		},
		option.WithGRPCConn(conn), option.WithoutAuthentication())
	b.Must(err)
	return client
}

func TestTheSidecarServesAWholeMigration(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Layout: testbed.Pack})
	b.Fill(200, 3, "acme", "beta")
	want := b.Dump(b.Table(testbed.Source), bigtable.InfiniteRange(""))
	var tables []testbed.Table
	for _, listen := range []string{"127.0.0.1:0", "unix:" + filepath.Join(t.TempDir(), "s")} {
		conn := dial(b, sidecar(b, dualwrite.Sidecar{Listen: listen}, b.Config), insecure.NewCredentials())
		tables = append(tables, stockClient(b, conn).Open(testbed.Source))
		if res, err := healthpb.NewHealthClient(conn).Check(b.Ctx,
			&healthpb.HealthCheckRequest{}); res.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			t.Fatalf("the health check gave %v, %v", res, err)
		}
	}
	load := testbed.StartWorkload(3, []string{"acme#z#p1", "acme#z#p2", "acme#y#p1"}, 10*time.Millisecond, tables...)
	for _, stage := range tenants.Stages()[:5] {
		b.Migrate(stage, "acme")
		if got := b.Dump(tables[0], bigtable.InfiniteRange(""),
			bigtable.RowFilter(bigtable.RowKeyFilter(".*#u.*"))); !slices.Equal(got, want) {
			t.Errorf("%s: a scan of the table gave %d rows, want %d", stage, len(got), len(want))
		}
	}
	if failures := load.Stop(); len(failures) > 0 {
		t.Fatal(errors.Join(failures...))
	}
	b.Must(load.Check(tables[1]))
}

// spy records the metadata of the calls that a proxy makes.
type spy struct {
	grpc.ClientConnInterface
	seen chan metadata.MD
}

func (s spy) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	if r := decoded[pb.MutateRowRequest](req); method == pb.Bigtable_MutateRow_FullMethodName && string(r.RowKey) == key {
		md, _ := metadata.FromOutgoingContext(ctx)
		md.Set("profile", r.AppProfileId)
		s.seen <- md
	}
	return s.ClientConnInterface.Invoke(ctx, method, req, reply, opts...)
}

func TestRoutingHeadersAreRebuiltAndCredentialsDropped(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Configure: func(c *config.Config) {
		c.Source.AppProfile, c.Target.AppProfile = "single", "other"
	}})
	cfg, seen := b.Config, make(chan metadata.MD, 8)
	cfg.Dial = func(context.Context, config.Table) (grpc.ClientConnInterface, error) {
		return spy{b.Server.Conn("app"), seen}, nil
	}
	client := pb.NewBigtableClient(dial(b,
		sidecar(b, dualwrite.Sidecar{Listen: "localhost:0"}, cfg), insecure.NewCredentials()))
	write := func(want ...string) {
		t.Helper()
		ctx := metadata.AppendToOutgoingContext(b.Ctx, "authorization", "Bearer secret", "x-goog-cbt-cookie-routing", "c")
		_, err := client.MutateRow(ctx, &pb.MutateRowRequest{
			TableName: cfg.Source.Name(), AppProfileId: "callers", RowKey: []byte(key),
			Mutations: []*pb.Mutation{{Mutation: &pb.Mutation_DeleteFromRow_{DeleteFromRow: &pb.Mutation_DeleteFromRow{}}}},
		})
		b.Must(err)
		for ; len(want) > 0; want = want[2:] {
			md := <-seen
			params := "table_name=projects%2Fdemo%2Finstances%2Fdemo%2Ftables%2F" + want[0] + "&app_profile_id=" + want[1]
			if len(md) != 4 || md["x-goog-request-params"][0] != params ||
				md["profile"][0] != want[1] || md["bigtable-features"] == nil {
				t.Errorf("the call to %s carried %v", want[0], md)
			}
		}
	}
	write(testbed.Source, "callers")
	b.Force(tenants.RungStrict, "acme")
	write(testbed.Target, "other", testbed.Source, "single")
}

func TestTheSidecarGuardsTheMigrationsTables(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{})
	conn := dial(b, sidecar(b, dualwrite.Sidecar{Listen: "127.0.0.1:0"}, b.Config), insecure.NewCredentials())
	admin, source := adminpb.NewBigtableTableAdminClient(conn), b.Config.Source
	_, err := admin.GetTable(b.Ctx, &adminpb.GetTableRequest{Name: source.Name()})
	b.Must(err)
	_, err = admin.CreateTable(b.Ctx, &adminpb.CreateTableRequest{
		Parent: source.InstanceName(), TableId: "scratch", Table: &adminpb.Table{},
	})
	b.Must(err)
	_, drop := admin.DropRowRange(b.Ctx, &adminpb.DropRowRangeRequest{
		Name: b.Config.Target.Name(), Target: &adminpb.DropRowRangeRequest_RowKeyPrefix{RowKeyPrefix: []byte("a")},
	})
	_, remove := admin.DeleteTable(b.Ctx, &adminpb.DeleteTableRequest{Name: b.Config.Control.Name()})
	stream, err := pb.NewBigtableClient(conn).ReadChangeStream(b.Ctx,
		&pb.ReadChangeStreamRequest{TableName: source.Name()})
	b.Must(err)
	_, follow := stream.Recv()
	for _, err := range []error{drop, remove, follow} {
		if status.Code(err) != codes.FailedPrecondition {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestTheSidecarRefusesUnsafeAddresses(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{})
	for cause, s := range map[string]dualwrite.Sidecar{
		"not loopback":        {Listen: ":8086"},
		"client certificates": {Listen: "127.0.0.1:0", TLS: &tls.Config{}},
		"dial itself":         {Listen: strings.Replace(b.Server.Addr(), "127.0.0.1", "localhost", 1)},
		"neither":             {Listen: "8086"},
	} {
		if err := dualwrite.RunSidecar(b.Ctx, s, b.Config); !errors.Is(err, config.ErrInvalid) ||
			!strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v, want an error that says %q", s.Listen, err, cause)
		}
	}
}

func TestTheSidecarAdmitsOnlyClientsWithACertificate(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{})
	public, private, err := ed25519.GenerateKey(nil)
	b.Must(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(nil, template, template, public, private)
	b.Must(err)
	parsed, err := x509.ParseCertificate(der)
	b.Must(err)
	pool, certs := x509.NewCertPool(), []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}
	pool.AddCert(parsed)
	addr := sidecar(b, dualwrite.Sidecar{Listen: "127.0.0.1:0", TLS: &tls.Config{
		Certificates: certs, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}}, b.Config)

	b.Set(stockClient(b,
		dial(b, addr, credentials.NewTLS(&tls.Config{RootCAs: pool, Certificates: certs}))).Open(testbed.Source), key, "v")
	anonymous := healthpb.NewHealthClient(dial(b, addr, credentials.NewTLS(&tls.Config{RootCAs: pool})))
	if _, err := anonymous.Check(b.Ctx, &healthpb.HealthCheckRequest{}); err == nil {
		t.Error("a client without a certificate was served")
	}
}

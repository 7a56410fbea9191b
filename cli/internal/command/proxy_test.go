package command

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/btmigrate/btmigrate/cli/internal/proxy"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// awaitServing returns what a server that was started with --json prints once it serves.
func awaitServing(t *testing.T, s *started) (res proxy.Serving) {
	t.Helper()
	for s.stdout.String() == "" {
		select {
		case <-s.done:
			s.result.fatalf("it ended before it served")
		case <-time.After(time.Millisecond):
		}
	}
	if err := json.Unmarshal([]byte(s.stdout.String()), &res); err != nil || res.Address == "" {
		t.Fatalf("it printed %q (%v)", s.stdout.String(), err)
	}
	return res
}

// writeVia sets a cell of the row acme#u#p through a sidecar.
func writeVia(t *testing.T, addr string, creds credentials.TransportCredentials, table string) error {
	t.Helper()
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, err = pb.NewBigtableClient(conn).MutateRow(t.Context(), &pb.MutateRowRequest{
		TableName: "projects/demo/instances/demo/tables/" + table,
		RowKey:    []byte("acme#u#p"),
		Mutations: []*pb.Mutation{
			{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{FamilyName: "d", Value: []byte("v")}}},
		},
	})
	return err
}

func probe(t *testing.T, addr, path string) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	res, err := client.Get("http://" + addr + path)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return res.Status[:4] + strings.TrimSpace(string(body))
}

func TestEmulatorServesUntilStopped(t *testing.T) {
	h := newHarness(t)
	server := h.start("emulator", "--listen", "127.0.0.1:0", "--json")
	addr := awaitServing(t, server).Address
	h.run("emulator", "--listen", addr).exits(exitFailed).says("in use")
	h.run("init", "-f", h.write("m.yaml", migrationAt(addr, "users"))).exits(exitUsage).says("users_v1 does not exist")
	server.stop().exits(exitDone)
}

func TestProxyServesSeveralMigrationsAndDrains(t *testing.T) {
	bed, h := testbed.Listen(t, testbed.Options{NoInit: true}), newHarness(t)
	bed.CreateTable("events_v1", map[string]bigtable.Family{"d": {}})
	args := []string{
		"proxy", "--json", "--listen", "127.0.0.1:0", "--health-listen", "127.0.0.1:0", "--service", "checkout",
	}
	var file string
	for _, name := range []string{"users", "events"} {
		file = h.write(name+".yaml", migrationAt(bed.Server.Addr(), name))
		args = append(args, "-f", file)
		h.run(args...).exits(exitUsage).says("has no log")
		h.ok("init", "-f", file)
		h.ok("advance", "acme", "--to", "replicate", "-f", file)
	}
	proxy := h.start(args...)
	at := awaitServing(t, proxy)
	live, ready := probe(t, at.Health, "/healthz"), probe(t, at.Health, "/readyz")
	if live != "200 ok" || ready != "200 ready" {
		t.Errorf("/healthz says %q, and /readyz %q", live, ready)
	}
	a := newApp(Env{}, nil)
	defer a.close()
	a.files = []string{file}
	driver, err := a.driver(t.Context())
	bed.Must(err)
	members, err := driver.Members(t.Context())
	if err != nil || len(members) != 1 || members[0].Service != "checkout" || members[0].Version == "" {
		t.Errorf("members: %+v (%v)", members, err)
	}

	// A sync that is still waiting when the signal comes must land before the proxy ends.
	hold := bed.Server.Hold(emulator.Match{Table: testbed.Target})
	for _, table := range []string{"users_v1", "events_v1"} {
		bed.Must(writeVia(t, at.Address, insecure.NewCredentials(), table))
	}
	<-hold.Arrived()
	proxy.interrupt()
	live, ready = probe(t, at.Health, "/healthz"), probe(t, at.Health, "/readyz")
	if live != "200 ok" || ready != "503 not ready" {
		t.Errorf("while draining /healthz says %q, and /readyz %q", live, ready)
	}
	hold.Release()
	proxy.wait().exits(exitDone)
	for _, table := range []string{"users_v2", "events_v2"} {
		if got := bed.Get(bed.Table(table), "acme#u#p"); got != "v" {
			t.Errorf("%s holds %q", table, got)
		}
	}
	if members, err := driver.Members(t.Context()); err != nil || len(members) != 0 {
		t.Errorf("members left behind: %+v (%v)", members, err)
	}
}

func TestProxyOnAUnixSocket(t *testing.T) {
	bed := testbed.Listen(t, testbed.Options{})
	dir, err := os.MkdirTemp("", "sock") // the test's own folder has too long a name for a socket
	bed.Must(err)
	defer os.RemoveAll(dir)
	proxy := onBed(t, bed).start("proxy", "--json", "--listen", "unix:"+filepath.Join(dir, "s"))
	bed.Must(writeVia(t, awaitServing(t, proxy).Address, insecure.NewCredentials(), testbed.Source))
	proxy.stop().exits(exitDone)
}

// selfSigned returns a certificate for 127.0.0.1 and its key, in PEM.
func selfSigned(t *testing.T) (cert, key []byte) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err = x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, err = x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func TestProxyWithTLSWantsAClientCertificate(t *testing.T) {
	bed := testbed.Listen(t, testbed.Options{})
	h := onBed(t, bed)
	cert, key := selfSigned(t)
	certFile, keyFile := h.write("tls.crt", string(cert)), h.write("tls.key", string(key))
	args := []string{"proxy", "--json", "--listen", "127.0.0.1:0", "--tls-cert", certFile, "--tls-key", keyFile}
	h.run(args...).exits(exitUsage).says("tls-client-ca")
	h.run(append(args, "--tls-client-ca", keyFile)...).exits(exitUsage).says("no PEM certificate")
	h.run("proxy", "--listen", "nonsense").exits(exitUsage).says("host:port")
	h.run("proxy", "--listen", "127.0.0.1:99999").exits(exitUsage).says("port")
	h.run("proxy", "--listen", "127.0.0.1:0", "--health-listen", "nonsense").exits(exitUsage).says("--health-listen")

	addr := awaitServing(t, h.start(append(args, "--tls-client-ca", certFile)...)).Address
	client := &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AppendCertsFromPEM(cert)
	if err := writeVia(t, addr, credentials.NewTLS(client), testbed.Source); err == nil {
		t.Error("a client with no certificate was served")
	}
	pair, err := tls.X509KeyPair(cert, key)
	bed.Must(err)
	client.Certificates = []tls.Certificate{pair}
	bed.Must(writeVia(t, addr, credentials.NewTLS(client), testbed.Source))
}

func TestProxyFollowsItsTLSFiles(t *testing.T) {
	bed := testbed.Listen(t, testbed.Options{})
	h := onBed(t, bed)
	certFile, keyFile := h.write("tls.crt", ""), h.write("tls.key", "")
	issue := func() credentials.TransportCredentials {
		cert, key := selfSigned(t)
		bed.Must(os.WriteFile(certFile, cert, 0o600))
		bed.Must(os.WriteFile(keyFile, key, 0o600))
		pair, err := tls.X509KeyPair(cert, key)
		bed.Must(err)
		client := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
		client.RootCAs.AppendCertsFromPEM(cert)
		return credentials.NewTLS(client)
	}
	old := issue()
	addr := awaitServing(t, h.start("proxy", "--json", "--listen", "127.0.0.1:0",
		"--tls-cert", certFile, "--tls-key", keyFile, "--tls-client-ca", certFile)).Address
	bed.Must(writeVia(t, addr, old, testbed.Source))

	renewed := issue()
	bed.Must(writeVia(t, addr, renewed, testbed.Source))
	if writeVia(t, addr, old, testbed.Source) == nil {
		t.Error("a client of the old authority was served")
	}
	bed.Must(os.WriteFile(keyFile, []byte("half written"), 0o600))
	bed.Must(writeVia(t, addr, renewed, testbed.Source))
}

func TestPrometheusCanScrapeTheProxy(t *testing.T) {
	bed := testbed.Listen(t, testbed.Options{})
	bed.Advance(tenants.Replicate, "acme")
	h := newHarness(t)
	file := h.write("users.yaml", migrationAt(bed.Server.Addr(), "users"))
	h.run("proxy", "-f", file, "--listen", "127.0.0.1:0", "--metrics-listen", "nonsense").
		exits(exitUsage).says("--metrics-listen")
	sidecar := h.start("proxy", "-f", file, "--json", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")
	at := awaitServing(t, sidecar)
	for range 3 {
		bed.Must(writeVia(t, at.Address, insecure.NewCredentials(), testbed.Source))
	}
	awaitMetric(t, at.Metrics, `btmigrate_requests_total{migration="users",op="write",route="both",stage="replicate"} 3`)
	awaitMetric(t, at.Metrics, "# TYPE btmigrate_member_cautious gauge")
}

func awaitMetric(t *testing.T, addr, line string) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		page := probe(t, addr, "/metrics")
		if strings.Contains(page, line) {
			return
		}
		if time.Now().After(limit) {
			t.Fatalf("the metrics lack %s:\n%s", line, page)
		}
	}
}

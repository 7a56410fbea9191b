package main

import (
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// Layouts for a fixture, as migration.yaml gives them.
const (
	copyLayout = `{kind: copy}`
	packLayout = `{kind: pack, key: "{tenant}#{user}#"}`
)

// fixture is `migratectl emulator` with a source table that a stock client has created and filled, and
// a migration.yaml for it. The migration is called "users", and init has not been run.
type fixture struct {
	*shell
	emulator string
	source   *bigtable.Table // with no proxy in between
	// filled is the value of d:c in each row that was written at the start.
	filled map[string]string
}

// newFixture gives each tenant 30 rows. The timings are as short as a busy machine allows.
func newFixture(t *testing.T, layout string, tenants ...string) *fixture {
	t.Helper()
	s := &fixture{shell: newShell(t), filled: map[string]string{}}
	_, s.emulator = s.serve("emulator")
	s.env = append(s.env, "BIGTABLE_EMULATOR_HOST="+s.emulator)
	s.write("migration.yaml", `name: users
source: {project: demo, instance: demo, table: users_v1}
target: {project: demo, instance: demo, table: users_v2}
key: "{tenant}#{user}#{period}"
layout: `+layout+`
timing: {poll: 50ms, lease: 2s, write_timeout: 3s, grace: 500ms, max_stale: 5m}
gates: {soak: 0s, final_soak: 0s, max_latency_ratio: 100000}
`)
	s.must(s.admin().CreateTableFromConf(t.Context(), &bigtable.TableConf{
		TableID: testbed.Source, ColumnFamilies: map[string]bigtable.Family{"d": {}, "e": {}},
	}))
	s.source = s.table(s.emulator)
	for _, tenant := range tenants {
		for i := range 30 {
			key := fmt.Sprintf("%s#u%d#p%d", tenant, i/3, i%3)
			s.filled[key] = "was " + key
			s.must(s.source.Apply(t.Context(), key, testbed.SetValue(s.filled[key])))
		}
	}
	return s
}

func (s *fixture) must(err error) {
	if err != nil {
		s.t.Helper()
		s.t.Fatal(err)
	}
}

// dial returns options with which a stock client contacts addr and nothing else.
func (s *fixture) dial(addr string) []option.ClientOption {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy())
	s.must(err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return []option.ClientOption{option.WithGRPCConn(conn), option.WithoutAuthentication()}
}

func (s *fixture) admin() *bigtable.AdminClient {
	admin, err := bigtable.NewAdminClient(s.t.Context(), "demo", "demo", s.dial(s.emulator)...)
	s.must(err)
	return admin
}

// table returns the source as a stock client sees it at addr.
func (s *fixture) table(addr string) *bigtable.Table {
	offline := bigtable.ClientConfig{
		MetricsProvider: bigtable.NoopMetricsProvider{}, DisableDirectAccess: true, DisableSession: true,
	}
	client, err := bigtable.NewClientWithConfig(s.t.Context(), "demo", "demo", offline, s.dial(addr)...)
	s.must(err)
	return client.Open(testbed.Source)
}

// sidecar starts a proxy, and returns the source as seen through it.
func (s *fixture) sidecar(args ...string) (*process, *bigtable.Table) {
	s.t.Helper()
	p, addr := s.serve(append([]string{"proxy"}, args...)...)
	return p, s.table(addr)
}

// checkFilled fails unless table still gives every row that was written at the start.
func (s *fixture) checkFilled(table *bigtable.Table) {
	s.t.Helper()
	for key, want := range s.filled {
		r, err := table.ReadRow(s.t.Context(), key)
		s.must(err)
		if len(r["d"]) != 1 || string(r["d"][0].Value) != want {
			s.t.Fatalf("row %s is %v, want the value %q", key, r, want)
		}
	}
}

// busyKeys returns rows for a workload. Under pack they share target rows with each other and with
// rows that were filled.
func busyKeys(tenants ...string) (keys []string) {
	for _, tenant := range tenants {
		keys = append(keys, tenant+"#u0#busy1", tenant+"#u0#busy2", tenant+"#new#busy")
	}
	return keys
}

// load starts a workload, which is stopped when the test ends at the latest.
func (s *fixture) load(keys []string, tables ...testbed.Table) *testbed.Workload {
	w := testbed.StartWorkload(1, keys, 20*time.Millisecond, tables...)
	s.t.Cleanup(func() { w.Stop() })
	return w
}

// dwell lets the workload make some more requests.
func (s *fixture) dwell(w *testbed.Workload) {
	s.t.Helper()
	for goal, limit := w.Requests()+40, time.Now().Add(patience); w.Requests() < goal; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			s.t.Fatal("the workload is stuck")
		}
	}
}

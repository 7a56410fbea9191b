package cutover_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/bigtable/bttest"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// Google's own emulator panics on calls that it has no stub for, and users may well try it first.
func TestAMigrationRunsOnGooglesEmulator(t *testing.T) {
	// Its reads share memory with its writes, so it serves one call at a time here.
	var mu sync.Mutex
	unary := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		mu.Lock()
		defer mu.Unlock()
		return handle(ctx, req)
	}
	streaming := func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		mu.Lock()
		defer mu.Unlock()
		return handle(srv, stream)
	}
	server, err := bttest.NewServer("127.0.0.1:0", grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(streaming))
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	t.Setenv("BIGTABLE_EMULATOR_HOST", server.Addr)
	for name, layout := range map[string]config.Layout{"salted": testbed.Salted, "pack": testbed.Pack} {
		t.Run(name, func(t *testing.T) {
			admin, err := bigtable.NewAdminClient(t.Context(), "demo", name+"-instance")
			if err != nil {
				t.Fatal(err)
			}
			defer admin.Close()
			table := &bigtable.TableConf{TableID: testbed.Source, ColumnFamilies: map[string]bigtable.Family{"d": {}}}
			if err := admin.CreateTableFromConf(t.Context(), table); err != nil {
				t.Fatal(err)
			}
			b := testbed.Listen(t, testbed.Options{Layout: layout, Configure: func(c *config.Config) {
				c.Source = config.Table{Project: "demo", Instance: name + "-instance", Table: testbed.Source}
				c.Target = config.Table{Project: "demo", Instance: name + "-instance", Table: testbed.Target}
			}})
			app := b.AppWith(b.Config)
			for _, stage := range tenants.Stages() {
				b.Migrate(stage, "*")
				b.Set(app, "acme#u#"+string(stage), string(stage))
				b.Get(app, "acme#u#"+string(stage))
			}
			got := b.Dump(app, bigtable.PrefixRange("acme#"), bigtable.RowFilter(bigtable.LatestNFilter(1)))
			if len(got) != len(tenants.Stages()) || !slices.IsSorted(got) {
				t.Errorf("the table ended up as %q", got)
			}
		})
	}
}

package dualwrite_test

import (
	"context"
	"fmt"
	"log"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
)

func Example() {
	ctx := context.Background()
	cfg, stop := newMigration(ctx) // in a service: config.Load("migration.yaml")
	defer stop()

	proxy, err := dualwrite.Open(ctx, cfg)
	check(err)
	defer proxy.Close(ctx)
	client, err := proxy.Client(ctx)
	check(err)

	// From here on it is the stock client, at every stage of the migration.
	users := client.Open("users_v1")
	mut := bigtable.NewMutation()
	mut.Set("d", "plan", bigtable.Now(), []byte("pro"))
	check(users.Apply(ctx, "acme#ada", mut))
	r, err := users.ReadRow(ctx, "acme#ada")
	check(err)
	fmt.Printf("%s: %s\n", r.Key(), r["d"][0].Value)
	// Output: acme#ada: pro
}

// newMigration starts an emulator with a source table, and does what `migratectl init` does.
func newMigration(ctx context.Context) (cfg config.Config, stop func()) {
	server, err := emulator.Start(emulator.Options{})
	check(err)
	admin, err := server.AdminClient(ctx, "demo", "demo")
	check(err)
	check(admin.CreateTableFromConf(ctx, &bigtable.TableConf{
		TableID: "users_v1", ColumnFamilies: map[string]bigtable.Family{"d": {}},
	}))
	cfg = config.Config{
		Name:   "users",
		Source: config.Table{Project: "demo", Instance: "demo", Table: "users_v1", Endpoint: server.Addr()},
		Target: config.Table{Project: "demo", Instance: "demo", Table: "users_v2", Endpoint: server.Addr()},
		Key:    "{tenant}#{user}",
	}
	_, err = cutover.Init(ctx, cfg)
	check(err)
	return cfg, server.Close
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

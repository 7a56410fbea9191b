package catalog_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/tenants"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Find the tenants, move all but one of them, and wait for that as another process would.
func Example() {
	ctx := context.Background()
	server := must(emulator.Start(emulator.Options{}))
	defer server.Close()
	table := &bigtable.TableConf{TableID: "users_v1", ColumnFamilies: map[string]bigtable.Family{"d": {}}}
	check(must(server.AdminClient(ctx, "demo", "demo")).CreateTableFromConf(ctx, table))
	source := must(server.Client(ctx, "demo", "demo")).Open("users_v1")
	for _, key := range []string{"acme#ann", "globex#gil", "initech#ian"} {
		set := bigtable.NewMutation()
		set.Set("d", "plan", 0, []byte("pro"))
		check(source.Apply(ctx, key, set))
	}
	cfg := config.Config{
		Name:   "users",
		Source: config.Table{Project: "demo", Instance: "demo", Table: "users_v1", Endpoint: server.Addr()},
		Target: config.Table{Project: "demo", Instance: "demo", Table: "users_v2", Endpoint: server.Addr()},
		Key:    "{tenant}#{user}",
	}
	must(cutover.Init(ctx, cfg))

	list := must(catalog.Discover(ctx, cfg, catalog.DiscoverOptions{}))
	fmt.Println(len(list.Tenants), "tenants from", list.Method)

	names := must(catalog.Select(ctx, cfg, catalog.Selector{All: true, Except: []string{"globex"}})).Names()
	driver := must(cutover.Open(ctx, cfg))
	defer driver.Close()
	must(driver.Advance(ctx, cutover.Move{Tenants: names, To: tenants.Replicate, Unattended: true}))

	goal := catalog.AtStage(tenants.Replicate)
	check(catalog.Wait(ctx, cfg, names, goal, 10*time.Minute))
	fmt.Println(names, "are", goal)
	// Output:
	// 3 tenants from a skip-scan of the table
	// [acme initech] are at replicate or later
}

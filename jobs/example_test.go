package jobs_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/brakes"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/tenants"
)

// This estimates a backfill, sets its brakes, and runs it from a list of keys.
func Example() {
	ctx := context.Background()
	server := must(emulator.Start(emulator.Options{}))
	defer server.Close()
	cfg := newMigration(ctx, server, "acme#ann", "acme#bob", "globex#cy")
	acme := []string{"acme"}

	estimate := must(plan.Make(ctx, cfg, plan.Options{Tenants: acme, Rate: jobs.Rate{Rows: 1}}))
	fmt.Printf("%.0f rows take %.0f seconds\n", estimate.Total.Rows, 3600*estimate.Total.Hours)

	backfills := brakes.Options{Kind: jobs.Backfill}
	must(brakes.Pause(ctx, cfg, backfills))
	set := must(brakes.Throttle(ctx, cfg, backfills, jobs.Rate{Rows: 5000}, 2))
	fmt.Printf("%+v\n", set[jobs.Backfill])
	must(brakes.Resume(ctx, cfg, backfills))

	driver := must(cutover.Open(ctx, cfg))
	defer driver.Close()
	must(driver.Advance(ctx, cutover.Move{Tenants: acme, To: tenants.Replicate}))
	keys := must(jobs.KeyFile("-", strings.NewReader("acme#ann\nacme#bob\n"), jobs.Text))
	res := must(backfill.Run(ctx, cfg, jobs.Options{Tenants: acme, Keys: keys}))
	fmt.Println(res.Copied, "rows copied; backfilled:", res.Complete)
	// Output:
	// 2 rows take 2 seconds
	// {Paused:true Rate:{Rows:5000 Bytes:0} Workers:2}
	// 2 rows copied; backfilled: [acme]
}

// newMigration creates a source table with a row for each key, and sets up its migration.
func newMigration(ctx context.Context, server *emulator.Server, keys ...string) config.Config {
	table := &bigtable.TableConf{TableID: "users_v1", ColumnFamilies: map[string]bigtable.Family{"d": {}}}
	check(must(server.AdminClient(ctx, "demo", "demo")).CreateTableFromConf(ctx, table))
	source := must(server.Client(ctx, "demo", "demo")).Open("users_v1")
	for _, key := range keys {
		mut := bigtable.NewMutation()
		mut.Set("d", "plan", 1000, []byte("free"))
		check(source.Apply(ctx, key, mut))
	}
	cfg := config.Config{
		Name: "users", Key: "{tenant}#{user}",
		Source: config.Table{Project: "demo", Instance: "demo", Table: "users_v1", Endpoint: server.Addr()},
		Target: config.Table{Project: "demo", Instance: "demo", Table: "users_v2", Endpoint: server.Addr()},
	}
	must(cutover.Init(ctx, cfg))
	return cfg
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

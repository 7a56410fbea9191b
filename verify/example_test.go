package verify_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// The sweep scans the tables themselves, so it finds the row that this backfill's key list lacks.
func ExampleSweep() {
	ctx := context.Background()
	server := must(emulator.Start(emulator.Options{}))
	defer server.Close()
	table := &bigtable.TableConf{TableID: "users_v1", ColumnFamilies: map[string]bigtable.Family{"d": {}}}
	check(must(server.AdminClient(ctx, "demo", "demo")).CreateTableFromConf(ctx, table))
	source := must(server.Client(ctx, "demo", "demo")).Open("users_v1")
	mut := bigtable.NewMutation()
	mut.Set("d", "plan", 1000, []byte("free"))
	check(source.Apply(ctx, "acme#ann", mut))
	check(source.Apply(ctx, "acme#bob", mut))

	cfg := config.Config{
		Name: "users", Key: "{tenant}#{user}",
		Source: config.Table{Project: "demo", Instance: "demo", Table: "users_v1", Endpoint: server.Addr()},
		Target: config.Table{Project: "demo", Instance: "demo", Table: "users_v2", Endpoint: server.Addr()},
		Timing: config.Timing{WriteTimeout: time.Second, Grace: time.Millisecond}, // a first sweep waits for their sum
	}
	must(cutover.Init(ctx, cfg))
	driver := must(cutover.Open(ctx, cfg))
	defer driver.Close()
	acme := []string{"acme"}
	must(driver.Advance(ctx, cutover.Move{Tenants: acme, To: tenants.Replicate}))
	must(backfill.Run(ctx, cfg, backfill.Options{Tenants: acme, Keys: backfill.Keys("acme#ann")}))
	must(driver.Advance(ctx, cutover.Move{Tenants: acme, To: tenants.Verify}))

	res := must(verify.Sweep(ctx, cfg, verify.Options{
		Tenants:      acme,
		OnDifference: func(d verify.Difference) { fmt.Println(d.Key, "was", d.Kind) },
	}))
	fmt.Println(res.Matching, "matching,", res.Repaired, "repaired; proven:", res.Proven)
	// Output:
	// acme#bob was missing
	// 1 matching, 1 repaired; proven: [acme]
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

package cutover_test

import (
	"context"
	"fmt"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// A tenant is finished before the others, once it is at stop-write.
func ExampleDriver_FinishTenants() {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	source := config.Table{Project: "demo", Instance: "demo", Table: "users_v1"}
	demo, err := stand.Start(ctx, emulator.Options{InMemory: true}, source, map[string]bigtable.Family{"d": {}})
	must(err)
	defer demo.Server.Close()
	cfg := config.Default()
	cfg.Name = "users"
	cfg.Key = "{tenant}#{user}"
	cfg.Source = source
	cfg.Target = source
	cfg.Target.Table = "users_v2"
	cfg.Gates.Soak = 0
	cfg.Gates.FinalSoak = 0
	cfg.Timing = config.Timing{ // finishing waits out write_timeout + grace
		Poll: 20 * time.Millisecond, Lease: 3 * time.Second, WriteTimeout: time.Second, Grace: 50 * time.Millisecond,
		MaxStale: time.Minute,
	}
	cfg = demo.Connect(cfg, "example") // in a program: config.Load("migration.yaml")
	_, err = cutover.Init(ctx, cfg)
	must(err)
	driver, err := cutover.Open(ctx, cfg)
	must(err)
	defer driver.Close()
	proxy, err := dualwrite.Open(ctx, cfg)
	must(err)
	defer proxy.Close(ctx)

	names := []string{"acme"}
	advance := func(to tenants.Stage) {
		_, err := driver.Advance(ctx, cutover.Move{Tenants: names, To: to, Confirm: "users", AllowUnknown: true})
		must(err)
	}
	advance(tenants.Replicate)
	_, err = backfill.Run(ctx, cfg, backfill.Options{Tenants: names})
	must(err)
	for _, stage := range []tenants.Stage{tenants.Verify, tenants.SwitchRead} {
		advance(stage)
		_, err = verify.Sweep(ctx, cfg, verify.Options{Tenants: names})
		must(err)
	}
	advance(tenants.StopWrite)

	res, err := driver.FinishTenants(ctx, names, cutover.FinishOptions{})
	must(err)
	fmt.Println("finished:", res.Tenants)
	// Output: finished: [acme]
}

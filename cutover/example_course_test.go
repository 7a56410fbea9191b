package cutover_test

import (
	"context"
	"fmt"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
)

// A migration is amended, and then given up.
func ExampleAbort() {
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
	cfg := config.Config{Name: "users", Source: source, Target: source, Key: "{user}#{tenant}"}
	cfg.Target.Table = "users_v2"
	cfg.Timing = config.Timing{ // both commands wait out write_timeout + grace
		Poll: 20 * time.Millisecond, Lease: time.Second, WriteTimeout: time.Second, Grace: 50 * time.Millisecond,
	}
	cfg = demo.Connect(cfg, "example") // in a program: config.Load("migration.yaml")
	_, err = cutover.Init(ctx, cfg)
	must(err)

	cfg.Key = "{tenant}#{user}"
	done, err := cutover.InitWith(ctx, cfg, cutover.InitOptions{Confirm: "users"})
	must(err)
	fmt.Println(done[0])

	for range 2 { // between the two, remove the proxies
		res, err := cutover.Abort(ctx, cfg, cutover.AbortOptions{Confirm: "users"})
		must(err)
		fmt.Println("complete:", res.Complete)
	}
	// Output:
	// change the key from {user}#{tenant} to {tenant}#{user}
	// complete: false
	// complete: true
}

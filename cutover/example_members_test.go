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

func ExampleDriver_EvictMembers() {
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
	cfg := config.Config{Name: "users", Source: source, Target: source, Key: "{tenant}#{user}"}
	cfg.Target.Table = "users_v2"
	cfg = demo.Connect(cfg, "example") // in a program: config.Load("migration.yaml")
	_, err = cutover.Init(ctx, cfg)
	must(err)

	driver, err := cutover.Open(ctx, cfg)
	must(err)
	defer driver.Close()
	eviction := cutover.Eviction{SilentFor: 10 * time.Minute, Confirm: "users"}
	silent, err := driver.Evictable(ctx, eviction) // make sure that each of these is dead
	must(err)
	must(driver.EvictMembers(ctx, eviction))
	fmt.Println(len(silent), "evicted")
	// Output: 0 evicted
}

package cutover_test

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
	"github.com/btmigrate/btmigrate/tenants"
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
	cfg := config.Config{Name: "users", Source: source, Target: source, Key: "{tenant}#{user}"}
	cfg.Target.Table = "users_v2"
	cfg = demo.Connect(cfg, "example") // in a program: config.Load("migration.yaml")
	_, err = cutover.Init(ctx, cfg)
	must(err)
	driver, err := cutover.Open(ctx, cfg)
	must(err)
	defer driver.Close()

	res, err := driver.FinishTenants(ctx, []string{"acme"}, cutover.FinishOptions{})
	if refusal, refused := errors.AsType[*tenants.Refusal](err); refused {
		fmt.Println(refusal.Tenants, refusal.Reason)
		return
	}
	must(err)
	fmt.Println("finished:", res.Tenants)
	// Output: [acme] at pending, needs stop-write
}

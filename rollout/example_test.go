package rollout_test

import (
	"context"
	"fmt"
	"log"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/rollout"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A dry run shows the report. Without DryRun, the same call carries it out.
func ExampleRun() {
	ctx := context.Background()
	server := must(emulator.Start(emulator.Options{}))
	defer server.Close()
	table := &bigtable.TableConf{TableID: "users_v1", ColumnFamilies: map[string]bigtable.Family{"d": {}}}
	if err := must(server.AdminClient(ctx, "demo", "demo")).CreateTableFromConf(ctx, table); err != nil {
		log.Fatal(err)
	}
	cfg := config.Config{
		Name:   "users",
		Source: config.Table{Project: "demo", Instance: "demo", Table: "users_v1", Endpoint: server.Addr()},
		Target: config.Table{Project: "demo", Instance: "demo", Table: "users_v2", Endpoint: server.Addr()},
		Key:    "{tenant}#{user}",
		Rollout: config.Rollout{Waves: []config.Wave{
			{Name: "internal", Tenants: []string{"acme-test"}},
			{Name: "others", Rest: true},
		}},
	}
	must(cutover.Init(ctx, cfg))

	report := must(rollout.Run(ctx, cfg, rollout.Options{DryRun: true}))
	fmt.Println(len(report.Waves), "waves to", report.Goal)
	fmt.Println("first:", report.Next.Action, report.Next.Tenants, "to", report.Next.To)
	fmt.Println(report.Cost.Passes, "passes")
	// Output:
	// 2 waves to switch-read
	// first: advance [acme-test] to replicate
	// 6 passes
}

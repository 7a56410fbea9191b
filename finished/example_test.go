package finished_test

import (
	"context"
	"fmt"
	"log"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/finished"
)

func Example() {
	ctx := context.Background()
	server, err := emulator.Start(emulator.Options{})
	must(err)
	defer server.Close()
	admin, err := server.AdminClient(ctx, "demo", "demo")
	must(err)
	defer admin.Close()
	families := map[string]bigtable.Family{"events": {}}
	must(admin.CreateTableFromConf(ctx, &bigtable.TableConf{TableID: "users_v2", ColumnFamilies: families}))

	table, err := finished.Open(ctx, config.Config{
		Name: "users", Key: "{tenant}#{rest}", Finished: true,
		Source: config.Table{Project: "demo", Instance: "demo", Table: "users_v1", Endpoint: server.Addr()},
		Target: config.Table{Project: "demo", Instance: "demo", Table: "users_v2", Endpoint: server.Addr()},
	})
	must(err)
	defer table.Close()

	rule, err := finished.ParseRule("maxversions=1 or maxage=30d")
	must(err)
	_, err = table.AddFamily(ctx, "notes", rule, finished.Options{})
	must(err)
	schema, err := table.Schema(ctx)
	must(err)
	for _, family := range schema.Families {
		fmt.Println(family.Name, finished.FormatRule(family.GC))
	}
	// Output:
	// events never
	// notes maxversions=1 or maxage=30d
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

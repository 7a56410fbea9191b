package dualwrite_test

import (
	"context"
	"fmt"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/dualwrite"
)

func ExampleProxy_AdminClient() {
	ctx := context.Background()
	cfg, stop := newMigration(ctx)
	defer stop()
	proxy, err := dualwrite.Open(ctx, cfg)
	check(err)
	defer proxy.Close(ctx)
	client, err := proxy.Client(ctx)
	check(err)
	users := client.Open("users_v1")
	mut := bigtable.NewMutation()
	mut.Set("d", "plan", bigtable.Now(), []byte("pro"))
	check(users.Apply(ctx, "acme#ada", mut))

	admin, err := proxy.AdminClient(ctx)
	check(err)
	check(admin.DropRowRange(ctx, "users_v1", "acme#"))

	r, err := users.ReadRow(ctx, "acme#ada")
	check(err)
	tables, err := admin.Tables(ctx)
	check(err)
	fmt.Println(len(r), tables)
	// Output: 0 [users_v1]
}

package emulator_test

import (
	"context"
	"fmt"
	"log"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
)

// A lost reply leaves the caller with an error although its write was applied.
func Example() {
	ctx := context.Background()
	server, err := emulator.Start(emulator.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	admin, err := server.AdminClient(ctx, "demo", "demo")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := admin.TableAdminClientV2().CreateTable(ctx, &adminpb.CreateTableRequest{
		Parent:  "projects/demo/instances/demo",
		TableId: "users",
		Table:   &adminpb.Table{ColumnFamilies: map[string]*adminpb.ColumnFamily{"d": {}}},
	}); err != nil {
		log.Fatal(err)
	}
	client, err := server.Client(ctx, "demo", "demo")
	if err != nil {
		log.Fatal(err)
	}
	users := client.Open("users")

	server.Inject(emulator.Fault{Match: emulator.Match{Table: "users"}, LoseReply: true, Times: 1})
	write := bigtable.NewMutation()
	write.Set("d", "name", bigtable.ServerTime, []byte("Ada"))
	fmt.Println("write:", status.Code(users.Apply(ctx, "acme#1", write)))

	row, err := users.ReadRow(ctx, "acme#1")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("read: %s\n", row["d"][0].Value)
	// Output:
	// write: Unavailable
	// read: Ada
}

// Command embed is the smallest service that embeds the proxy. It counts a visit to the row that its
// argument names, in the table that ./migration.yaml migrates.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: embed ROW_KEY")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, key string) (err error) {
	cfg, err := config.Load("migration.yaml")
	if err != nil {
		return err
	}
	proxy, err := dualwrite.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, proxy.Close(ctx)) }()
	client, err := proxy.Client(ctx) // in place of bigtable.NewClient
	if err != nil {
		return err
	}
	return visit(ctx, client.Open(cfg.Source.Table), key)
}

// visit is the service's own code, which knows nothing of the migration.
func visit(ctx context.Context, table *bigtable.Table, key string) error {
	increment := bigtable.NewReadModifyWrite()
	increment.Increment("d", "visits", 1)
	r, err := table.ApplyReadModifyWrite(ctx, key, increment)
	if err != nil {
		return err
	}
	fmt.Println("visits:", binary.BigEndian.Uint64(r["d"][0].Value))
	return nil
}

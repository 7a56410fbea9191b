// Command migratectl is the operator's tool with the jsonproto layout built in.
package main

import (
	"log"

	"github.com/btmigrate/btmigrate/cli"
	"github.com/btmigrate/btmigrate/examples/jsonproto"
)

func main() {
	if err := jsonproto.Register(); err != nil {
		log.Fatal(err)
	}
	cli.Main()
}

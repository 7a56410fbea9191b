// Command migratectl operates a migration of a live Bigtable table. docs/cli.md is its reference.
package main

import "github.com/btmigrate/btmigrate/cli"

func main() { cli.Main() }

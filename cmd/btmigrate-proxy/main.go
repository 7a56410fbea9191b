// Command btmigrate-proxy is the sidecar alone. It takes the flags of `migratectl proxy`.
package main

import "github.com/btmigrate/btmigrate/cli/sidecar"

func main() { sidecar.Main() }

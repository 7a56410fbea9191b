package tenants_test

import (
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/tenants"
)

// A program registers its function once, before it opens a proxy or calls cli.Main.
var errRegister = tenants.Register("account", 1, func(fields ...string) (string, bool) {
	account, _, ok := strings.Cut(fields[0], "-")
	return account, ok
})

func ExampleRegister() {
	resolver, err := tenants.ResolverOf(config.Config{Key: "{id}#{day}", Tenant: "{account(id)}"})
	if errRegister != nil || err != nil {
		fmt.Println(errRegister, err)
		return
	}
	fmt.Println(resolver.Of("acme-17#monday"))
	fmt.Println(resolver.Fingerprint())
	// Output:
	// acme true
	// {id}#{day} by {account(id)} version 1
}

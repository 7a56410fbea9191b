package selftest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/selftest"
)

func Example() {
	server, err := emulator.Start(emulator.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	test, err := selftest.New(selftest.Options{
		Project:  "demo",
		Instance: "demo",
		Endpoint: server.Addr(),                           // leave this out for the real service,
		Only:     []string{"conditional-writes", "clock"}, // and this for every check
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("tables to create:", len(test.Tables()))

	report, err := test.Run(context.Background())
	for _, res := range report.Results {
		fmt.Println(res.Name, res.Status)
	}
	fmt.Println("error:", err)
	// Output:
	// tables to create: 1
	// conditional-writes ok
	// clock ok
	// error: <nil>
}

package layouttest_test

import (
	"errors"
	"fmt"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/layout/layouttest"
	"github.com/btmigrate/btmigrate/row"
)

func ExampleFixture_Check() {
	fixture := layouttest.Fixture{
		Config:   config.Config{Key: "{tenant}#{user}", Layout: config.Layout{Key: "{user}#{tenant}"}},
		Families: map[string]bigtable.Family{"d": {}},
		Rows:     []row.Row{{Key: "acme#ann", Cells: []row.Cell{{Family: "d", Value: []byte("7")}}}},
	}
	fmt.Println(fixture.Check())

	// The application also lists a tenant's users, whom this key scatters.
	fixture.Ranges = []row.Range{row.Prefix("acme#")}
	fmt.Println(errors.Is(fixture.Check(), layout.ErrUnordered))
	// Output:
	// <nil>
	// true
}

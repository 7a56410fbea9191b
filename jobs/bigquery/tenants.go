package bigquery

import (
	"context"
	"fmt"

	bq "cloud.google.com/go/bigquery"
)

// maxTenants stops a query that lists rows by mistake from filling the memory.
const maxTenants = 1_000_000

// Tenant is a row of a query that lists tenants.
type Tenant struct {
	Name  string
	Bytes int64 // zero if the query gives no size
}

// Tenants runs a query whose first column, STRING or BYTES, names tenants. A second column, if there
// is one, is their size in bytes as an INT64.
func Tenants(ctx context.Context, o Options) ([]Tenant, error) {
	c, err := connect(ctx, o)
	if err != nil {
		return nil, err
	}
	defer c.client.Close()
	res, err := c.run(ctx, nil)
	if err != nil {
		return nil, err
	}
	if res.rows > maxTenants {
		return nil, fmt.Errorf("the query lists %d tenants, over the limit of %d: GROUP BY the tenant", res.rows, maxTenants)
	}
	tenants := make([]Tenant, 0, res.rows)
	err = res.each(ctx, 0, res.rows, func(i int64, name string, rest []bq.Value) error {
		bytes, err := size(rest)
		if err != nil {
			return rowError(i, err)
		}
		tenants = append(tenants, Tenant{Name: name, Bytes: bytes})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return tenants, nil
}

func size(columns []bq.Value) (int64, error) {
	if len(columns) == 0 || columns[0] == nil {
		return 0, nil
	}
	n, ok := columns[0].(int64)
	if !ok || n < 0 {
		return 0, fmt.Errorf("the second column must be a size in bytes, as an INT64 of zero or more, and is %.40q",
			fmt.Sprint(columns[0]))
	}
	return n, nil
}

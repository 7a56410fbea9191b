package load

import (
	"fmt"
	"testing"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/internal/testing/bqtest"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
	"github.com/btmigrate/btmigrate/tenants"
)

// This one runs on real time, as the stand-in for BigQuery has a socket. It only counts.
func TestAKeyListIsReadInLargePages(t *testing.T) {
	const storedEvery = 101
	rows := make([][]any, size(16_000, 800_000))
	var stored []string
	for i := range rows {
		key := fmt.Sprintf("acme#u%07d#p", i)
		rows[i] = []any{key}
		if i%storedEvery == 0 {
			stored = append(stored, key)
		}
	}
	server := bqtest.Start(t, func(string, string) [][]any { return rows })
	server.SetPageSize(100_000)
	pages := 0
	server.SetFault(func(c bqtest.Call) int {
		if c == bqtest.Page || c == bqtest.Results {
			pages++
		}
		return 0
	})
	b := testbed.Listen(t, testbed.Options{})
	storeRows(b, stored, "value")
	b.Force(tenants.RungReplicate, "acme")
	list := bigquery.Query(bigquery.Options{Project: "p", SQL: "SELECT key FROM keys", Endpoint: server.URL})
	res, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"acme"}, Keys: list, Workers: 1})
	if err != nil || res.Copied != int64(len(stored)) {
		t.Fatalf("copied %d rows of %d: %v", res.Copied, len(stored), err)
	}
	server.SetFault(nil)
	atLeast(t, "Keys for each request to BigQuery", len(rows)/pages, size(8000, 45_000))
}

package load

import (
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// dataCalls counts the calls so far to the source and the target.
func dataCalls(b *testbed.Bed) int { return calls(b, testbed.Source) + calls(b, testbed.Target) }

// writeKind is one way to write a row. The proxy knows the cells that it leaves, unless it asks for server time.
type writeKind struct {
	name       string
	serverTime bool
	write      func(b *testbed.Bed, app *testbed.App, key string)
}

var writeKinds = []writeKind{
	{name: "client timestamp", write: func(b *testbed.Bed, app *testbed.App, key string) { b.Set(app, key, "new") }},
	{name: "delete", write: func(b *testbed.Bed, app *testbed.App, key string) { b.Delete(app, key) }},
	{name: "increment", write: func(b *testbed.Bed, app *testbed.App, key string) {
		rule := bigtable.NewReadModifyWrite()
		rule.Increment("e", "n", 1)
		_, err := app.ApplyReadModifyWrite(b.Ctx, key, rule)
		b.Must(err)
	}},
	{name: "conditional write", write: func(b *testbed.Bed, app *testbed.App, key string) {
		either := bigtable.NewCondMutation(bigtable.FamilyFilter("d"), testbed.SetValue("yes"), testbed.SetValue("no"))
		b.Must(app.Apply(b.Ctx, key, either))
	}},
	{name: "server time", serverTime: true, write: func(b *testbed.Bed, app *testbed.App, key string) {
		mut := bigtable.NewMutation()
		mut.Set("d", "c", bigtable.ServerTime, []byte("new"))
		b.Must(app.Apply(b.Ctx, key, mut))
	}},
}

// TestOperationsForAWrite counts the calls of writes that are too far apart to share any.
func TestOperationsForAWrite(t *testing.T) {
	for _, c := range []struct {
		layout            string
		rung              tenants.Rung
		known, serverTime float64
	}{
		{"copy", tenants.RungReplicate, 2, 4},
		{"copy", tenants.RungVerify, 3, 4},
		{"copy", tenants.RungSwitchRead, 3, 4},
		{"pack", tenants.RungReplicate, 4, 4},
		{"pack", tenants.RungVerify, 4, 4},
		{"pack", tenants.RungSwitchRead, 4, 4},
	} {
		// Once a lease a proxy asks each table for its cluster, whatever the traffic.
		seldom := func(cfg *config.Config) { cfg.Timing.Lease = 10 * time.Minute }
		opts := testbed.Options{Layout: testbed.Ordered[c.layout], Configure: seldom}
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			app := b.App("app")
			b.Force(c.rung, "acme")
			time.Sleep(2 * b.Config.Timing.Poll) // the proxy tells the target of the move
			slowCalls(b)
			for _, kind := range writeKinds {
				writes := size(4, 100)
				before := dataCalls(b)
				for i := range writes {
					kind.write(b, app, fmt.Sprintf("acme#u%d#p", i))
					time.Sleep(10 * callTime)
				}
				target := c.known
				if kind.serverTime {
					target = c.serverTime
				}
				what := fmt.Sprintf("Operations for a write at `%s`, `%s`: %s", c.rung.Stage(), c.layout, kind.name)
				atMost(t, what, float64(dataCalls(b)-before)/float64(writes), target)
			}
		})
	}
}

func TestBulkWriteAtStopWrite(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Force(tenants.RungStopWrite, "acme")
		time.Sleep(2 * b.Config.Timing.Poll)
		slowCalls(b)
		var keys []string
		var muts []*bigtable.Mutation
		for i := range 500 {
			keys = append(keys, fmt.Sprintf("acme#u%d#p", i))
			muts = append(muts, testbed.SetValue("new"))
		}
		timeOf := func(table testbed.Table) time.Duration {
			began := time.Now()
			errs, err := table.ApplyBulk(b.Ctx, keys, muts)
			if err != nil || errs != nil {
				t.Fatal(err, errs)
			}
			return time.Since(began)
		}
		before := dataCalls(b)
		took := timeOf(app)
		atMost(t, "Calls for a bulk write of 500 at `stop-write`, `copy`", dataCalls(b)-before, 4)
		atMost(t, "Its time, as a multiple of stock", float64(took)/float64(timeOf(b.Table(testbed.Source))), 3)
		if stored := len(b.Dump(app, bigtable.PrefixRange("acme#"))); stored != len(keys) {
			t.Errorf("%d rows are stored", stored)
		}
	})
}

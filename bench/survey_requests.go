package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/bigtable"
	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/demo"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// The survey's tenants. All migrate but the last, so a scan across them needs both tables.
const (
	tinyTenant, hugeTenant, wideTenant = "tiny", "huge", "wide"
	busyTenant, stayingTenant          = "busy", "zulu"
)

var surveyStages = []tenants.Stage{
	tenants.Pending, tenants.Replicate, tenants.Verify, tenants.SwitchRead, tenants.StopWrite,
}

// use is one way to use a table.
type use struct {
	name string
	do   func(ctx context.Context, t *bigtable.Table, i int) error
}

func (u use) on(t *bigtable.Table) request {
	return func(ctx context.Context, i int) error { return u.do(ctx, t, i) }
}

func reading(name string, want int, keys func(i int) bigtable.RowSet, opts ...bigtable.ReadOption) use {
	return use{name, func(ctx context.Context, t *bigtable.Table, i int) error {
		return scanRows(ctx, t, want, keys(i), opts...)
	}}
}

func one(tenant string, rows int) func(int) bigtable.RowSet {
	return func(i int) bigtable.RowSet { return bigtable.SingleRow(key(tenant, scattered(i, rows))) }
}

func always(keys bigtable.RowSet) func(int) bigtable.RowSet {
	return func(int) bigtable.RowSet { return keys }
}

func writing(name, tenant string, rows, size int) use {
	return use{name, func(ctx context.Context, t *bigtable.Table, i int) error {
		return t.Apply(ctx, key(tenant, scattered(i, rows)), setCell(i, size))
	}}
}

// atOnce is n of another use, side by side.
func atOnce(name string, n int, u use) use {
	return use{name, func(ctx context.Context, t *bigtable.Table, i int) error {
		var group errgroup.Group
		for j := range n {
			group.Go(func() error { return u.do(ctx, t, i*n+j) })
		}
		return group.Wait()
	}}
}

func bulk(name string, n, rows int) use {
	return use{name, func(ctx context.Context, t *bigtable.Table, i int) error {
		batch := &stockBatch{table: t}
		for j := range n {
			batch.keys = append(batch.keys, key(busyTenant, (i*n+j)%rows))
			batch.muts = append(batch.muts, setCell(i, 100))
		}
		return batch.flush(ctx)
	}}
}

func conditional(rows int) use {
	return use{"conditional write", func(ctx context.Context, t *bigtable.Table, i int) error {
		return t.Apply(ctx, key(busyTenant, scattered(i, rows)),
			bigtable.NewCondMutation(bigtable.ColumnFilter(column(1)), setCell(i, 100), nil))
	}}
}

func increment(rows int) use {
	return use{"increment", func(ctx context.Context, t *bigtable.Table, i int) error {
		rule := bigtable.NewReadModifyWrite()
		rule.Increment(demo.Stats, "n", 1)
		_, err := t.ApplyReadModifyWrite(ctx, key(busyTenant, scattered(i, rows)), rule)
		return err
	}}
}

func (l *lab) surveyData() (rows int, data []iter.Seq[row.Row]) {
	rows = max(l.scaled(5000), 120)
	return rows, []iter.Seq[row.Row]{
		shape{rows, 10, 100}.of(tenant, busyTenant), shape{rows, 1, 8}.of(tinyTenant, stayingTenant),
		shape{2, 4, l.scaled(1<<20) + 8}.of(hugeTenant), shape{2, l.scaled(5000), 8}.of(wideTenant),
	}
}

func surveyUses(rows int) []use {
	var hundred bigtable.RowList
	for i := range 100 {
		hundred = append(hundred, key(tenant, scattered(i, rows)))
	}
	all := always(bigtable.PrefixRange(tenant + "#"))
	return []use{
		reading("read 1 KB", 1, one(tenant, rows)),
		reading("read 8 B", 1, one(tinyTenant, rows)),
		reading("read 4 MB", 1, one(hugeTenant, 2)),
		reading("read 5,000 cells", 1, one(wideTenant, 2)),
		reading("read a missing row", 0, always(bigtable.SingleRow(key(tenant, rows)))),
		reading("read one column", 1, one(tenant, rows),
			bigtable.RowFilter(bigtable.ChainFilters(bigtable.ColumnFilter(column(3)), bigtable.LatestNFilter(1)))),
		reading("read 100 keys", 100, always(hundred)),
		atOnce("read 32 rows at once", 32, reading("", 1, one(tenant, rows))),
		reading("scan a user", demo.Periods, always(bigtable.PrefixRange(demo.Prefix(tenant, 1)))),
		reading("scan 10 of a tenant", 10, all, bigtable.LimitRows(10)),
		reading("scan 10 in reverse", 10, all, bigtable.LimitRows(10), bigtable.ReverseScan()),
		reading("scan a tenant", rows, all),
		reading("scan across tenants", 2*rows+2, always(bigtable.InfiniteRange(tinyTenant))),
		{"sample keys", func(ctx context.Context, t *bigtable.Table, _ int) error {
			_, err := t.SampleRowKeys(ctx)
			return err
		}},
		writing("write 100 B", busyTenant, rows, 100),
		writing("write to a 4 MB row", hugeTenant, 1, 100),
		writing("write to 5,000 cells", wideTenant, 1, 8),
		conditional(rows),
		increment(rows),
		atOnce("write 32 rows at once", 32, writing("", busyTenant, rows, 100)),
		atOnce("write a row 32 at once", 32, writing("", busyTenant, 1, 100)),
		bulk("bulk write of 500", 500, rows),
	}
}

var migrating = []string{tenant, busyTenant, tinyTenant, hugeTenant, wideTenant}

// passFirstReads makes each tenant's reads up to where the proxy starts to sample them.
func passFirstReads(ctx context.Context, names []string, doors ...*bigtable.Table) (err error) {
	for _, door := range doors {
		for _, name := range names {
			missing := reading("", 0, always(bigtable.SingleRow(name+"#none#")))
			err = errors.Join(err, repeat(ctx, firstReads, missing.on(door)))
		}
	}
	return err
}

// surveyRequests prints each use's p50 on loopback, through both front doors, as a multiple of stock.
func surveyRequests(s setup) func(context.Context, *lab) error {
	s.tenants = migrating
	s.sample = defaultSample
	return func(ctx context.Context, l *lab) error {
		rows, data := l.surveyData()
		v, err := l.newService(ctx, s, data...)
		if err != nil {
			return err
		}
		sidecar, err := v.sidecar(ctx)
		if err != nil {
			return err
		}
		uses := slices.DeleteFunc(surveyUses(rows), func(u use) bool { return !l.cases.MatchString(u.name) })
		table := [][]string{{"library / sidecar", "stock"}}
		for _, stage := range surveyStages {
			err = v.reach(ctx, stage)
			if err == nil && stage == tenants.Verify && !l.hurry {
				err = passFirstReads(ctx, migrating, v.ours, sidecar)
			}
			if err != nil {
				return err
			}
			table[0] = append(table[0], string(stage))
			for i, u := range uses {
				r := race{rounds: l.scaled(3), turn: 30 * time.Millisecond, background: v.tables()}
				p50, err := l.p50s(ctx, r, u.on(v.stock), u.on(v.ours), u.on(sidecar))
				if err != nil {
					return fmt.Errorf("%s at %s: %w", u.name, stage, err)
				}
				if stage == tenants.Pending {
					table = append(table, []string{u.name, latency(p50[0]).text})
				}
				table[i+1] = append(table[i+1],
					fmt.Sprintf("%.1f / %.1f", float64(p50[1])/float64(p50[0]), float64(p50[2])/float64(p50[0])))
			}
		}
		l.table(table)
		return nil
	}
}

var shortMethods = strings.NewReplacer("ReadRows", "read", "MutateRows", "bulk", "CheckAndMutateRow", "check",
	"ReadModifyWriteRow", "modify", "MutateRow", "write")

// describe lists the calls to the source and the target for each of n requests.
func (t traffic) describe(n int) string {
	var sides []string
	for i, side := range []string{"S", "T"} {
		var calls []string
		for _, method := range slices.Sorted(maps.Keys(t[i].Calls)) {
			if count := t[i].Calls[method]; count > 0 {
				calls = append(calls, fmt.Sprintf("%.3g %s", float64(count)/float64(n), shortMethods.Replace(method)))
			}
		}
		if len(calls) > 0 {
			sides = append(sides, side+": "+strings.Join(calls, ", "))
		}
	}
	return strings.Join(sides, "; ")
}

// surveyOperations prints the calls that one request costs, alone and with no shadow read.
func surveyOperations(ctx context.Context, l *lab) error {
	const rows = 1200
	uses := []use{
		reading("read", 1, one(tenant, rows)),
		reading("scan a user", demo.Periods, always(bigtable.PrefixRange(demo.Prefix(tenant, 1)))),
		reading("scan a tenant", rows, always(bigtable.PrefixRange(tenant+"#"))),
		writing("write", busyTenant, rows, 100), conditional(rows), increment(rows), bulk("bulk write of 120", 120, rows),
	}
	table := [][]string{{"layout", "stage", "request", "calls to the source and the target"}}
	for _, layout := range []config.Layout{copyLayout, packLayout} {
		v, err := l.newService(ctx, setup{layout: layout, tenants: []string{tenant, busyTenant}},
			shape{rows, 2, 100}.of(tenant, busyTenant))
		if err != nil {
			return err
		}
		for _, stage := range surveyStages {
			err = v.reach(ctx, stage)
			if err == nil && stage == tenants.Verify {
				err = passFirstReads(ctx, []string{tenant}, v.ours)
			}
			if err != nil {
				return err
			}
			for _, u := range uses {
				used, err := l.trafficOf(ctx, v.tables(), func() error { return u.do(ctx, v.ours, 0) })
				if err != nil {
					return err
				}
				table = append(table, []string{layout.Kind, string(stage), u.name, used.describe(1)})
			}
		}
	}
	l.table(table)
	return nil
}

package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"time"

	"cloud.google.com/go/bigtable"
	"github.com/launchdarkly/go-sdk-common/v3/ldmigration"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/demo"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// serviceRows is the table that the lines about single requests use.
var serviceRows = shape{rows: 1000, cells: 10, cellBytes: 100}

const (
	injected = 2 * time.Millisecond
	// firstReads is how many of a tenant's reads a proxy compares before it starts to sample.
	firstReads = 1000
)

// service is an application that embeds a proxy, beside a twin on the stock client alone.
type service struct {
	*migration
	ours, stock *bigtable.Table
	twin        string
}

func (l *lab) newService(ctx context.Context, s setup, rows ...iter.Seq[row.Row]) (_ *service, err error) {
	if s.source, err = l.newTable(ctx, rows...); err != nil {
		return nil, err
	}
	if s.tenants == nil {
		s.tenants = []string{tenant}
	}
	v := &service{}
	if v.twin, err = l.newTable(ctx, rows...); err != nil {
		return nil, err
	}
	if v.migration, err = l.migrate(ctx, s); err != nil {
		return nil, err
	}
	v.stock = l.client.Open(v.twin)
	v.ours, err = v.embed(ctx)
	return v, err
}

func setCell(i, size int) *bigtable.Mutation {
	mut := bigtable.NewMutation()
	mut.Set(family, column(0), stamp, binary.BigEndian.AppendUint64(make([]byte, size-8, size), uint64(i)))
	return mut
}

// scattered visits each of n rows in turn, in no order of their keys.
func scattered(i, n int) int { return i * 7919 % n }

func writeRow(table *bigtable.Table) request {
	return func(ctx context.Context, i int) error {
		return table.Apply(ctx, key(tenant, scattered(i, serviceRows.rows)), setCell(i, serviceRows.cellBytes))
	}
}

func readRow(table *bigtable.Table) request {
	return func(ctx context.Context, i int) error {
		r, err := table.ReadRow(ctx, key(tenant, scattered(i, serviceRows.rows)))
		if err == nil && len(r[family]) != serviceRows.cells {
			return fmt.Errorf("a read gave %d cells of %d", len(r[family]), serviceRows.cells)
		}
		return err
	}
}

func (v *service) race() race {
	return race{rounds: v.lab.scaled(40), turn: 50 * time.Millisecond, background: v.tables()}
}

// compare judges our p50 against a peer's.
func (v *service) compare(
	ctx context.Context, measure string, delays latencies, ours request, peer string, theirs request, limit float64,
) error {
	l := v.lab
	return l.with(delays, func() error {
		p50, err := l.p50s(ctx, v.race(), ours, theirs)
		if err == nil {
			l.judge(measure+", p50", latency(p50[0]), latency(p50[1]).of(peer), atMost(limit))
		}
		return err
	})
}

func pending(ctx context.Context, l *lab) error {
	v, err := l.newService(ctx, setup{layout: copyLayout, sample: defaultSample}, serviceRows.of(tenant))
	if err != nil {
		return err
	}
	return errors.Join(
		v.compare(ctx, "read at pending, loopback", nil, readRow(v.ours), "stock", readRow(v.stock), 1.05),
		v.compare(ctx, "write at pending, loopback", nil, writeRow(v.ours), "stock", writeRow(v.stock), 1.05))
}

func dualWrite(ctx context.Context, l *lab) error {
	v, errService := l.newService(ctx, setup{layout: copyLayout, sample: defaultSample}, serviceRows.of(tenant))
	second, errTable := l.newTable(ctx, serviceRows.of(tenant))
	if err := errors.Join(errService, errTable); err != nil {
		return err
	}
	peer, err := l.newDarkly(ctx, v.twin, second)
	if err != nil {
		return err
	}
	theirs := func(ctx context.Context, i int) error {
		return peer.write(func(table *bigtable.Table) error { return writeRow(table)(ctx, i) })
	}
	for _, step := range []struct {
		ours   tenants.Stage
		theirs ldmigration.Stage
		limit  float64
	}{{
		tenants.Replicate, ldmigration.DualWrite, 0.55,
	}, {tenants.Verify, ldmigration.Shadow, 1.1}, {tenants.SwitchRead, ldmigration.Live, 1.1}} {
		if err := v.reach(ctx, step.ours); err != nil {
			return err
		}
		peer.setStage(step.theirs)
		if err := v.prepare(ctx, tenants.Verify); err != nil { // the backfill, so that the tables can be compared
			return err
		}
		err := v.compare(ctx, fmt.Sprintf("write at %s, 2 ms", step.ours), each(injected, v.source, v.target, v.twin, second),
			writeRow(v.ours), "LaunchDarkly", theirs, step.limit)
		if err := errors.Join(err, v.checkCopied(ctx), l.checkSame(ctx, v.twin, second, copyLayout)); err != nil {
			return err
		}
	}
	return nil
}

func shadowedRead(ctx context.Context, l *lab) error {
	v, err := l.newService(ctx, setup{layout: copyLayout, sample: 1}, serviceRows.of(tenant))
	if err != nil {
		return err
	}
	if err := v.reach(ctx, tenants.Verify); err != nil {
		return err
	}
	reads := 0
	ours := func(ctx context.Context, i int) error {
		reads++
		return readRow(v.ours)(ctx, i)
	}
	delays := latencies{v.source: injected, v.twin: injected, v.target: 10 * time.Millisecond}
	shadows, err := l.trafficOf(ctx, []string{v.target}, func() error {
		return v.compare(ctx, "shadowed read, source 2 ms, target 10 ms",
			delays, ours, "source alone", readRow(v.stock), 1.05)
	})
	l.note("%d reads, and %d shadow reads of the target", reads, shadows.calls())
	return err
}

func servedByTarget(ctx context.Context, l *lab) error {
	v, err := l.newService(ctx, setup{layout: copyLayout, sample: defaultSample}, serviceRows.of(tenant))
	if err != nil {
		return err
	}
	if err := errors.Join(v.reach(ctx, tenants.SwitchRead), repeat(ctx, firstReads, readRow(v.ours))); err != nil {
		return err
	}
	return errors.Join(
		v.oneRoundTrip(ctx, "read at switch-read", readRow, 1.1),
		v.reach(ctx, tenants.StopWrite),
		v.oneRoundTrip(ctx, "read at stop-write", readRow, 1.1),
		v.oneRoundTrip(ctx, "write at stop-write", writeRow, 1.1),
		v.conditionalCost(ctx),
		v.finishedTenant(ctx))
}

func (v *service) finishedTenant(ctx context.Context) error {
	if _, err := v.driver.FinishTenants(ctx, v.tenants, cutover.FinishOptions{}); err != nil {
		return err
	}
	return errors.Join(
		v.oneRoundTrip(ctx, "read after finish TENANT", readRow, 1.05),
		v.oneRoundTrip(ctx, "write after finish TENANT", writeRow, 1.05))
}

// conditionalCost shows how much of a write at stop-write is the emulator's own work: the stock client
// sends the same conditional write, which also sets two cells for the seal and the token.
func (v *service) conditionalCost(ctx context.Context) error {
	conditional := func(ctx context.Context, i int) error {
		mut := setCell(i, serviceRows.cellBytes)
		mut.Set(demo.Stats, "s", 0, make([]byte, 1))
		mut.Set(demo.Stats, "t", 0, make([]byte, 17))
		seal := bigtable.NewMutation()
		seal.Set(demo.Stats, "s", 0, make([]byte, 1))
		intents := bigtable.ColumnRangeFilter(demo.Stats, "i", "j")
		return v.stock.Apply(ctx, key(tenant, scattered(i, serviceRows.rows)), bigtable.NewCondMutation(intents, seal, mut))
	}
	p50, err := v.lab.p50s(ctx, v.race(), writeRow(v.ours), conditional)
	if err == nil {
		v.lab.note("on loopback that write takes %s, and the same conditional write from the stock client %s",
			latency(p50[0]).text, latency(p50[1]).text)
	}
	return err
}

func (v *service) oneRoundTrip(
	ctx context.Context, measure string, on func(*bigtable.Table) request, target float64,
) error {
	n := v.lab.scaled(1000)
	used, err := v.lab.trafficOf(ctx, v.tables(), func() error { return repeat(ctx, n, on(v.ours)) })
	if err != nil {
		return err
	}
	// A sampled read is repeated on both tables, in the background.
	v.lab.judge(measure+", calls", amount(float64(used.calls()), "calls"),
		amount(float64(n), "requests"), atMost(1+4*defaultSample))
	delays := each(injected, v.source, v.target, v.twin)
	return errors.Join(
		v.compare(ctx, measure+", 2 ms", delays, on(v.ours), "stock", on(v.stock), target),
		v.compare(ctx, measure+", loopback", nil, on(v.ours), "stock", on(v.stock), target))
}

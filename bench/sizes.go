package main

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/testing/demo"
	"github.com/btmigrate/btmigrate/tenants"
)

// scanRows fails unless a read gives want rows.
func scanRows(
	ctx context.Context, table *bigtable.Table, want int, keys bigtable.RowSet, opts ...bigtable.ReadOption,
) error {
	got := 0
	err := table.ReadRows(ctx, keys, func(bigtable.Row) bool {
		got++
		return true
	}, opts...)
	if err == nil && got != want {
		return fmt.Errorf("a read gave %d rows of %d", got, want)
	}
	return err
}

func packedRead(ctx context.Context, l *lab) error {
	users := l.scaled(200)
	v, err := l.newService(ctx, setup{layout: packLayout}, demoRows(users*demo.Periods))
	if err != nil {
		return err
	}
	if err := errors.Join(v.reach(ctx, tenants.StopWrite), v.checkCopied(ctx)); err != nil {
		return err
	}
	used, err := l.trafficOf(ctx, v.tables(), func() error {
		return repeat(ctx, users, func(ctx context.Context, user int) error {
			return scanRows(ctx, v.ours, demo.Periods, bigtable.PrefixRange(demo.Prefix(tenant, user)))
		})
	})
	source, errSource := demo.Measure(ctx, l.client.Open(v.source))
	target, errTarget := demo.Measure(ctx, l.client.Open(v.target))
	if err := errors.Join(err, errSource, errTarget); err != nil {
		return err
	}
	l.judge("reading a user's 12 periods under pack, rows read",
		amount(float64(used[0].RowsRead+used[1].RowsRead), "rows"), amount(float64(users), "users"), atMost(1))
	l.judge("stored under pack, the demo's rows",
		amount(float64(target.Bytes), "B"), amount(float64(source.Bytes), "B").of("source"), atMost(0.5))
	return nil
}

func largeRow(ctx context.Context, l *lab) error {
	const small, large = "tiny", "huge" // as long as each other, since keys are moved too
	v, err := l.newService(ctx, setup{layout: copyLayout, tenants: []string{small, large}},
		shape{1, 10, 100}.of(small), shape{1, 10, l.scaled(1 << 20)}.of(large))
	if err != nil {
		return err
	}
	for i, stage := range []tenants.Stage{tenants.Replicate, tenants.Verify, tenants.SwitchRead, tenants.StopWrite} {
		if err := errors.Join(v.reach(ctx, stage), v.prepare(ctx, tenants.Verify)); err != nil {
			return err
		}
		var moved []figure
		for _, name := range v.tenants {
			used, err := l.trafficOf(ctx, v.tables(), func() error { return v.ours.Apply(ctx, key(name, 0), setCell(i, 100)) })
			if err != nil {
				return err
			}
			moved = append(moved, amount(float64(used.bytes()), "B"))
		}
		l.judge(fmt.Sprintf("moved to set a cell of a 10 MB row at %s", stage), moved[1], moved[0].of("1 KB row"), atMost(1))
		if stage != tenants.StopWrite {
			if err := v.checkCopied(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

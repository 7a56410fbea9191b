package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"time"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// workload is a source table for both sides' jobs.
type workload struct {
	setup
	rows  int64
	holds digest
}

func (l *lab) newWorkload(
	ctx context.Context, layout config.Layout, names []string, rows iter.Seq[row.Row],
) (w workload, err error) {
	w.setup = setup{tenants: names, layout: layout}
	if w.source, err = l.newTable(ctx, rows); err != nil {
		return w, err
	}
	for range rows {
		w.rows++
	}
	w.holds, err = digestOf(ctx, l.client.Open(w.source), copyLayout)
	return w, err
}

func (w workload) perCPUSecond(c cost) figure { return amount(float64(w.rows)/c.cpu.Seconds(), "rows") }

func (w workload) checkRows(job string, n int64, err error) error {
	if err == nil && n != w.rows {
		return fmt.Errorf("%s dealt with %d rows of %d", job, n, w.rows)
	}
	return err
}

// replicating starts a migration that is ready for its backfill.
func (l *lab) replicating(ctx context.Context, s setup) (*migration, error) {
	m, err := l.migrate(ctx, s)
	if err != nil {
		return nil, err
	}
	return m, m.reach(ctx, tenants.Replicate)
}

func (l *lab) checkAndDrop(ctx context.Context, target string, layout config.Layout, want digest) error {
	return errors.Join(l.checkHolds(ctx, target, layout, want), l.admin.DeleteTable(ctx, target))
}

// backfills returns the cost of our backfill and of the stock one. Every turn fills a new table.
func (l *lab) backfills(ctx context.Context, w workload) (ours, stock cost, err error) {
	checkAndDrop := func(target string, layout config.Layout, err error) error {
		if err != nil {
			return err
		}
		return l.checkAndDrop(ctx, target, layout, w.holds)
	}
	costs, err := l.medianCosts(func() (cost, error) {
		m, err := l.replicating(ctx, w.setup)
		if err != nil {
			return cost{}, err
		}
		c, err := costOf(ctx, "ours", func(ctx context.Context) error {
			_, err := backfill.Run(ctx, m.cfg, backfill.Options{Tenants: w.tenants})
			return err
		})
		return c, checkAndDrop(m.target, w.layout, err)
	}, func() (cost, error) {
		target, err := l.newTable(ctx)
		if err != nil {
			return cost{}, err
		}
		job, layout := stockCopy, copyLayout
		if w.layout.Kind == packLayout.Kind {
			job = stockPack
			layout = packLayout
		}
		c, err := costOf(ctx, "stock", func(ctx context.Context) error {
			return job(ctx, l.client.Open(w.source), l.client.Open(target))
		})
		return c, checkAndDrop(target, layout, err)
	})
	return costs[0], costs[1], err
}

// sweeps returns the cost of our sweep and of the stock one, over tables that are equal.
func (l *lab) sweeps(ctx context.Context, w workload) (ours, stock cost, err error) {
	m, err := l.migrate(ctx, w.setup)
	if err != nil {
		return ours, stock, err
	}
	// The first sweep waits before it starts, so it is not measured.
	if err := errors.Join(m.reach(ctx, tenants.Verify), m.prepare(ctx, tenants.SwitchRead)); err != nil {
		return ours, stock, err
	}
	source := l.client.Open(m.source)
	target := l.client.Open(m.target)
	align := unaligned
	decode := asItIs
	switch w.layout.Key {
	case packLayout.Key:
		align = entity
		decode = stockUnpack
	case saltedLayout.Key: // the stock sweep knows no salt, and gets the easier job
		target = source
	}
	costs, err := l.medianCosts(func() (cost, error) {
		return costOf(ctx, "ours", func(ctx context.Context) error {
			res, err := verify.Sweep(ctx, m.cfg, verify.Options{Tenants: w.tenants})
			return w.checkRows("the sweep", res.Matching, err)
		})
	}, func() (cost, error) {
		return costOf(ctx, "stock", func(ctx context.Context) error {
			equal, err := stockSweep(ctx, source, target, align, decode)
			return w.checkRows("the stock sweep", equal, err)
		})
	})
	return costs[0], costs[1], err
}

type jobPair func(context.Context, workload) (ours, stock cost, err error)

// compareJobs judges a job by its rows per CPU second.
func (l *lab) compareJobs(
	ctx context.Context, measure string, jobs jobPair, layout config.Layout, rows iter.Seq[row.Row], target bound,
) error {
	w, err := l.newWorkload(ctx, layout, []string{tenant}, rows)
	if err != nil {
		return err
	}
	ours, stock, err := jobs(ctx, w)
	if err != nil {
		return err
	}
	l.judge(measure+", per CPU second", w.perCPUSecond(ours), w.perCPUSecond(stock).of("stock"), target)
	return l.admin.DeleteTable(ctx, w.source)
}

func (l *lab) oneCell() iter.Seq[row.Row]  { return shape{l.scaled(120_000), 1, 1000}.of(tenant) }
func (l *lab) tenCells() iter.Seq[row.Row] { return shape{l.scaled(60_000), 10, 100}.of(tenant) }
func (l *lab) demoData() iter.Seq[row.Row] { return demoRows(l.scaled(36_000)) }

func backfillCopy(ctx context.Context, l *lab) error {
	return errors.Join(
		l.compareJobs(ctx, "backfill, copy, 1 KB in 1 cell", l.backfills, copyLayout, l.oneCell(), atLeast(2)),
		l.compareJobs(ctx, "backfill, copy, 1 KB in 10 cells", l.backfills, copyLayout, l.tenCells(), atLeast(4)))
}

// backfillPack has no target, as compression is set for size.
func backfillPack(ctx context.Context, l *lab) error {
	return l.compareJobs(ctx, "backfill, pack, the demo's rows", l.backfills, packLayout, l.demoData(), noTarget)
}

func sweep(ctx context.Context, l *lab) error {
	return errors.Join(
		l.compareJobs(ctx, "sweep, copy, 1 KB in 1 cell", l.sweeps, copyLayout, l.oneCell(), atLeast(2)),
		l.compareJobs(ctx, "sweep, copy, 1 KB in 10 cells", l.sweeps, copyLayout, l.tenCells(), atLeast(2)),
		l.compareJobs(ctx, "sweep, pack, the demo's rows", l.sweeps, packLayout, l.demoData(), atLeast(2)))
}

// scaleOut times whole backfills with 20 ms on every table. The table grows with the workers, so
// each run should take as long. It returns their rows a second.
func (l *lab) scaleOut(
	ctx context.Context, workerCounts []int, rowsPerWorker, batchRows int,
) (rates []float64, err error) {
	for _, workers := range workerCounts {
		w, err := l.newWorkload(ctx, copyLayout, []string{tenant}, shape{workers * rowsPerWorker, 1, 1000}.of(tenant))
		if err != nil {
			return nil, err
		}
		m, err := l.replicating(ctx, w.setup)
		if err != nil {
			return nil, err
		}
		var c cost
		var before, after time.Duration
		err = l.with(each(20*time.Millisecond, m.source, m.target, m.cfg.Name+"_control"), func() (err error) {
			errBefore := l.emulator.Call("Child.CPU", true, &before)
			c, err = costOf(ctx, "ours", func(ctx context.Context) error {
				_, err := backfill.Run(ctx, m.cfg, backfill.Options{Tenants: w.tenants, Workers: workers, BatchRows: batchRows})
				return err
			})
			return errors.Join(err, errBefore, l.emulator.Call("Child.CPU", true, &after))
		})
		if err := errors.Join(err, m.checkCopied(ctx),
			l.admin.DeleteTable(ctx, m.source), l.admin.DeleteTable(ctx, m.target)); err != nil {
			return nil, err
		}
		rates = append(rates, float64(w.rows)/c.wall.Seconds())
		l.note("%2d workers: %6.0f rows/s, %3.0f%% of linear, CPUs %2.0f%% busy with the emulator",
			workers, rates[len(rates)-1],
			100*rates[len(rates)-1]/rates[0]/float64(workers),
			100*(c.cpu+after-before).Seconds()/c.wall.Seconds()/float64(runtime.NumCPU()))
	}
	return rates, nil
}

// scaling uses small batches, as with the default ones a few workers keep the emulator busy.
func scaling(ctx context.Context, l *lab) error {
	rates, err := l.scaleOut(ctx, []int{1, 4, 16}, l.scaled(10_000), 20)
	if err == nil {
		l.judge("backfill, 20 ms, 16 workers, batches of 20",
			amount(rates[2], "rows/s"), amount(16*rates[0], "rows/s").of("linear"), atLeast(0.9))
	}
	return err
}

// scalingDefault is long enough to meet the ramp. It needs a machine that the emulator leaves CPU time on.
func scalingDefault(ctx context.Context, l *lab) error {
	rates, err := l.scaleOut(ctx, []int{1, 2, 4, 8}, l.scaled(60_000), 0)
	if err == nil {
		l.judge("backfill, 20 ms, 8 workers, default batches",
			amount(rates[3], "rows/s"), amount(8*rates[0], "rows/s").of("linear"), atLeast(0.9))
	}
	return err
}

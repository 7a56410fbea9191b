package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// onLinux leaves out a line that reads /proc where there is none.
func onLinux(run func(context.Context, *lab) error) func(context.Context, *lab) error {
	return func(ctx context.Context, l *lab) error {
		if runtime.GOOS != "linux" {
			l.note("this line needs Linux")
			return nil
		}
		return run(ctx, l)
	}
}

// sidecarCPU compares what a pending tenant's requests cost btmigrate-proxy and a bare relay.
func sidecarCPU(ctx context.Context, l *lab) error {
	source, err := l.newTable(ctx, serviceRows.of(tenant, busyTenant))
	if err != nil {
		return err
	}
	m, err := l.migrate(ctx, setup{source: source, tenants: []string{tenant}, layout: copyLayout, timing: defaultTiming})
	if err != nil {
		return err
	}
	proxy, errProxy := m.startProxy(ctx)
	relay, errRelay := m.startRelay(ctx)
	if err := errors.Join(errProxy, errRelay); err != nil {
		return err
	}
	rows := serviceRows.rows
	read := reading("read 1 KB", 1, one(tenant, rows))
	write := writing("write 100 B", busyTenant, rows, 100)
	for _, c := range []struct {
		use
		perTurn int
	}{
		{read, 400}, {write, 400},
		{atOnce("32 reads at once", 32, read), 25}, {atOnce("32 writes at once", 32, write), 25},
		{reading("scan 1,000 rows", rows, always(bigtable.PrefixRange(tenant+"#"))), 5},
		{bulk("bulk write of 100", 100, rows), 60},
	} {
		if !l.cases.MatchString(c.name) {
			continue
		}
		each, err := l.cpuOfServers(ctx, c.use, l.scaled(c.perTurn), proxy, relay)
		if err != nil {
			return err
		}
		l.judge("sidecar CPU at pending, "+c.name, latency(each[0]), latency(each[1]).of("bare relay"), atMost(1.2))
	}
	return nil
}

// cpuOfServers returns the mean CPU time that each server spends on a use, over turns of n requests.
func (l *lab) cpuOfServers(ctx context.Context, u use, n int, servers ...*server) ([]time.Duration, error) {
	turns := 4 * l.rounds
	each := make([]time.Duration, len(servers))
	for _, warmUp := range servers {
		if err := repeat(ctx, n, u.on(warmUp.table)); err != nil {
			return nil, err
		}
	}
	err := takeTurns(turns, len(servers), func(side int) error {
		before, errBefore := servers[side].cpu()
		err := repeat(ctx, n, u.on(servers[side].table))
		after, errAfter := servers[side].cpu()
		each[side] += (after - before) / time.Duration(turns*n)
		return errors.Join(errBefore, err, errAfter)
	})
	return each, err
}

// The memory lines keep so many requests in flight, each for a row of its own with one large cell.
const (
	largeAtOnce = 4
	largeCell   = 50 << 20
)

// largeRows returns rows whose bytes are random in the given number of bits. With 7 they compress a little,
// which is the worst for pack: the row is held both packed and unpacked.
func largeRows(size int, bits uint) iter.Seq[row.Row] {
	return func(yield func(row.Row) bool) {
		for r := range (shape{largeAtOnce, 1, size}).of(tenant) {
			for i := range r.Cells[0].Value {
				r.Cells[0].Value[i] >>= 8 - bits
			}
			if !yield(r) {
				return
			}
		}
	}
}

// sidecarMemory compares the peak memory of a new btmigrate-proxy with the bytes in flight, at each stage.
func sidecarMemory(layout config.Layout) func(context.Context, *lab) error {
	return func(ctx context.Context, l *lab) error {
		size := l.scaled(largeCell)
		source, err := l.newTable(ctx, largeRows(size, 7))
		if err != nil {
			return err
		}
		m, err := l.migrate(ctx, setup{source: source, tenants: []string{tenant}, layout: layout, sample: defaultSample})
		if err != nil {
			return err
		}
		if _, err := m.embed(ctx); err != nil { // the gates ask for a proxy
			return err
		}
		var values [][]byte
		for r := range largeRows(size, 7) {
			values = append(values, r.Cells[0].Value)
		}
		write := use{"write", func(ctx context.Context, t *bigtable.Table, i int) error {
			value := values[i%largeAtOnce]
			value[0]++ // or the row would not have to be stored again
			mut := bigtable.NewMutation()
			mut.Set(family, column(0), stamp, value)
			return t.Apply(ctx, key(tenant, i%largeAtOnce), mut)
		}}
		for _, stage := range surveyStages {
			if err := m.reach(ctx, stage); err != nil {
				return err
			}
			for _, u := range []use{reading("read", 1, one(tenant, largeAtOnce)), write} {
				measure := fmt.Sprintf("sidecar memory, %s, large %ss at %s", layout.Kind, u.name, stage)
				if !l.cases.MatchString(measure) {
					continue
				}
				peak, err := m.peakOf(ctx, atOnce("", largeAtOnce, u))
				if err != nil {
					return fmt.Errorf("%s: %w", measure, err)
				}
				l.judge(measure, mebibytes(peak), mebibytes(int64(largeAtOnce*size)).of("in flight"), atMost(3))
			}
		}
		return nil
	}
}

func mebibytes(n int64) figure { return amount(float64(n)/(1<<20), "MiB") }

// peakOf returns the peak memory of a new sidecar that serves a use once in each round, with the shadow reads
// and syncs that follow.
func (m *migration) peakOf(ctx context.Context, u use) (int64, error) {
	proxy, err := m.startProxy(ctx)
	if err != nil {
		return 0, err
	}
	for round := range m.lab.rounds {
		if err := u.do(ctx, proxy.table, round); err != nil {
			return 0, err
		}
		if err := m.lab.awaitIdle(ctx, proxy); err != nil {
			return 0, err
		}
	}
	peak, err := proxy.peakBytes()
	return peak, errors.Join(err, proxy.stop())
}

// awaitIdle returns once a server and the emulator have done next to nothing for a while.
func (l *lab) awaitIdle(ctx context.Context, s *server) error {
	const while = 400 * time.Millisecond
	idle := while / 20
	if l.hurry { // its polls alone take about that
		idle = while / 4
	}
	for before := -while; ; {
		var emulator time.Duration
		now, err := s.cpu()
		err = errors.Join(err, l.emulator.Call("Child.CPU", true, &emulator))
		now += emulator
		if err != nil || now-before < idle {
			return err
		}
		before = now
		if err := bt.Sleep(ctx, while); err != nil {
			return err
		}
	}
}

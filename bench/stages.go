package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/tenants"
)

// The load is 1,000 requests a second, half of them writes.
const (
	loadClients  = 10
	loadInterval = 10 * time.Millisecond
)

// load is the requests that were made while something went on.
type load struct {
	latencies []time.Duration
	failed    int
	took      time.Duration
}

func (ld load) p99() time.Duration { return quantile(ld.latencies, 0.99) }

// under runs f under load. Every request starts on time, however long those before it take.
func (v *service) under(ctx context.Context, f func() error) (ld load, err error) {
	var mu sync.Mutex
	var running sync.WaitGroup
	going, stop := context.WithCancel(ctx)
	kinds := []request{readRow(v.ours), writeRow(v.ours)}
	for client := range loadClients {
		running.Go(func() {
			due := time.Now().Add(time.Duration(client) * loadInterval / loadClients)
			for i := client; bt.Sleep(going, time.Until(due)) == nil; i, due = i+loadClients, due.Add(loadInterval) {
				running.Go(func() {
					began := time.Now()
					err := kinds[client%2](ctx, i/2+client%2*serviceRows.rows/4)
					mu.Lock()
					defer mu.Unlock()
					ld.latencies = append(ld.latencies, time.Since(began))
					if err != nil {
						ld.failed++
					}
				})
			}
		})
	}
	began := time.Now()
	err = f()
	took := time.Since(began)
	stop()
	running.Wait()
	ld.took = took
	return ld, err
}

// change is a move, with the steady load on either side of it.
type change struct{ before, during, after load }

// steady is the p99 of the slower stage, as a write takes more round trips at some than at others.
func (c change) steady() time.Duration { return max(c.before.p99(), c.after.p99()) }

func (c change) slowdown() float64 { return float64(c.during.p99()) / float64(c.steady()) }

func (v *service) changeTo(ctx context.Context, from, to tenants.Stage) (c change, err error) {
	move := v.driver.Rollback
	if to.Rung() > from.Rung() {
		move = v.driver.Advance
		err = v.prepare(ctx, to)
	}
	if err != nil {
		return c, err
	}
	steady := func() error { return bt.Sleep(ctx, time.Duration(v.lab.scaled(1000))*time.Millisecond) }
	err = v.lab.with(each(injected, v.source, v.target, v.cfg.Name+"_control", v.cfg.Name+"_journal"), func() error {
		var errs [3]error
		c.before, errs[0] = v.under(ctx, steady)
		c.during, errs[1] = v.under(ctx, func() error {
			_, err := move(ctx, v.move(to))
			return err
		})
		c.after, errs[2] = v.under(ctx, steady)
		return errors.Join(errs[:]...)
	})
	return c, err
}

func stageChange(ctx context.Context, l *lab) error {
	v, err := l.newService(ctx,
		setup{layout: copyLayout, timing: defaultTiming, sample: defaultSample}, serviceRows.of(tenant))
	if err != nil {
		return err
	}
	path := []tenants.Stage{
		tenants.Pending, tenants.Replicate, tenants.Verify,
		tenants.SwitchRead, tenants.Verify, tenants.SwitchRead, tenants.StopWrite,
	}
	var took []time.Duration
	var worst change
	var requests, failed int
	for i, to := range path[1:] {
		c, err := v.changeTo(ctx, path[i], to)
		if err != nil {
			return fmt.Errorf("%s to %s: %w", path[i], to, err)
		}
		l.note("%-11s to %-11s %4d ms, %4d requests, p99 %s; steady p99 %s before and %s after",
			path[i], to, c.during.took.Milliseconds(),
			len(c.during.latencies), latency(c.during.p99()).text, latency(c.before.p99()).text, latency(c.after.p99()).text)
		for _, ld := range []load{c.before, c.during, c.after} {
			requests += len(ld.latencies)
			failed += ld.failed
		}
		took = append(took, c.during.took)
		if i == 0 || c.slowdown() > worst.slowdown() {
			worst = c
		}
	}
	l.judge("stage change under load, the longest",
		latency(slices.Max(took)), latency(2*time.Second).of("limit"), atMost(1))
	l.judge("stage change under load, failed requests",
		amount(float64(failed), ""), amount(float64(requests), "requests"), atMost(0))
	l.judge("stage change under load, the worst p99",
		latency(worst.during.p99()), latency(worst.steady()).of("steady"), atMost(2))
	return nil
}

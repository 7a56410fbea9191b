package main

import (
	"context"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"
)

// cpuTime returns the user and system time of this process, its garbage collector's included.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// cost is what one run of a job took.
type cost struct{ cpu, wall time.Duration }

// costOf runs job from an empty heap. Profiles show its samples under the label side.
func costOf(ctx context.Context, side string, job func(context.Context) error) (c cost, err error) {
	runtime.GC()
	runtime.GC() // the second empties the pools
	began, used := time.Now(), cpuTime()
	pprof.Do(ctx, pprof.Labels("side", side), func(ctx context.Context) { err = job(ctx) })
	return cost{cpu: cpuTime() - used, wall: time.Since(began)}, err
}

func quantile(samples []time.Duration, q float64) time.Duration {
	if len(samples) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)))]
}

func median(samples []time.Duration) time.Duration { return quantile(samples, 0.5) }

// takeTurns gives each of the sides a turn in every round, and lets each go first as often.
func takeTurns(rounds, sides int, turn func(side int) error) error {
	for round := range rounds {
		for i := range sides {
			if err := turn((round + i) % sides); err != nil {
				return err
			}
		}
	}
	return nil
}

// medianCosts returns each job's median cost.
func (l *lab) medianCosts(jobs ...func() (cost, error)) ([]cost, error) {
	cpu := make([][]time.Duration, len(jobs))
	wall := make([][]time.Duration, len(jobs))
	err := takeTurns(l.rounds, len(jobs), func(side int) error {
		c, err := jobs[side]()
		cpu[side] = append(cpu[side], c.cpu)
		wall[side] = append(wall[side], c.wall)
		return err
	})
	costs := make([]cost, len(jobs))
	for side := range jobs {
		costs[side] = cost{median(cpu[side]), median(wall[side])}
	}
	return costs, err
}

// request makes the i-th request of a series.
type request func(ctx context.Context, i int) error

// race is a series of requests, one at a time, in which sides take turns.
type race struct {
	rounds int
	turn   time.Duration
	// background lists the tables that must be quiet between turns, so that no side pays for the
	// work that another left behind.
	background []string
}

// p50s returns the median latency of each side's requests.
func (l *lab) p50s(ctx context.Context, r race, sides ...request) ([]time.Duration, error) {
	for _, warmUp := range sides {
		if err := warmUp(ctx, 0); err != nil {
			return nil, err
		}
	}
	samples := make([][]time.Duration, len(sides))
	err := takeTurns(r.rounds, len(sides), func(side int) error {
		for end, more := time.Now().Add(r.turn), true; more; more = time.Now().Before(end) {
			began := time.Now()
			if err := sides[side](ctx, 1+len(samples[side])); err != nil {
				return err
			}
			samples[side] = append(samples[side], time.Since(began))
		}
		_, err := l.quiet(ctx, r.background...)
		return err
	})
	medians := make([]time.Duration, len(sides))
	for side := range sides {
		medians[side] = median(samples[side])
	}
	return medians, err
}

func repeat(ctx context.Context, n int, do request) error {
	for i := range n {
		if err := do(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

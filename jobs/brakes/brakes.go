// Package brakes pauses and throttles jobs, wherever they run.
//
// Brakes are kept in the control table, for each kind of job. They reach running workers within two
// polls, and hold for jobs that start later, until they are taken back. Every function returns the
// brakes as they then stand.
package brakes

import (
	"cmp"
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
)

// Options say what a change applies to.
type Options struct {
	// Kind is the kind of job, or empty for every kind.
	Kind jobs.Kind
	// DryRun returns the brakes as they would be, and changes nothing.
	DryRun bool
}

// Set has the brakes of each kind of job. A kind that has none is absent.
type Set map[jobs.Kind]jobs.Brakes

// Get reads the brakes.
func Get(ctx context.Context, cfg config.Config) (Set, error) {
	return apply(ctx, cfg, Options{DryRun: true}, func(*jobs.Brakes) {})
}

// Pause holds jobs until [Resume]. Their processes stay up.
func Pause(ctx context.Context, cfg config.Config, opts Options) (Set, error) {
	return apply(ctx, cfg, opts, func(b *jobs.Brakes) { b.Paused = true })
}

// Resume lets paused jobs go on. A job whose processes have ended must be run again instead.
func Resume(ctx context.Context, cfg config.Config, opts Options) (Set, error) {
	return apply(ctx, cfg, opts, func(b *jobs.Brakes) { b.Paused = false })
}

// Throttle sets the rate of each job and the workers of each process, in place of the jobs' own. A
// zero leaves that setting as it is.
func Throttle(ctx context.Context, cfg config.Config, opts Options, rate jobs.Rate, workers int) (Set, error) {
	return apply(ctx, cfg, opts, func(b *jobs.Brakes) {
		b.Rate = cmp.Or(rate, b.Rate)
		b.Workers = cmp.Or(workers, b.Workers)
	})
}

// Unthrottle gives jobs their own rate and workers back. It does not resume them.
func Unthrottle(ctx context.Context, cfg config.Config, opts Options) (Set, error) {
	return apply(ctx, cfg, opts, func(b *jobs.Brakes) { *b = jobs.Brakes{Paused: b.Paused} })
}

func apply(ctx context.Context, cfg config.Config, opts Options, change func(*jobs.Brakes)) (Set, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return nil, err
	}
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("open the control table: %w", err)
	}
	defer c.Close()
	if _, err := c.State(ctx); err != nil {
		return nil, err
	}
	if opts.DryRun {
		return job.PreviewBrakes(ctx, c, opts.Kind, change)
	}
	return job.SetBrakes(ctx, c, opts.Kind, change)
}

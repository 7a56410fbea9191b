package selftest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/selftest/internal/probe"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

// Run runs the checks, and then removes the tables, whatever came of them and even if ctx has ended.
// The report holds the checks that ran to their end. If one failed, the error wraps [ErrFailed].
// A test must not run twice at once.
func (t *Test) Run(ctx context.Context) (Report, error) {
	began := time.Now()
	if err := t.reach(ctx); err != nil {
		return Report{}, err
	}
	var report Report
	checkErr := t.check(ctx, func(res Result) {
		if ctx.Err() != nil { // the check was cut short, and says nothing of the service
			return
		}
		report.Results = append(report.Results, res)
		if t.opts.OnResult != nil {
			t.opts.OnResult(res)
		}
	})
	if ctx.Err() != nil {
		checkErr = ctx.Err()
	}
	removal := t.remove(context.WithoutCancel(ctx))
	report.Leftovers = removal.left
	report.Elapsed = time.Since(began)
	return report, errors.Join(checkErr, report.verdict(), removal.err)
}

// reach fails, before anything is created, if the instance cannot be asked about tables.
func (t *Test) reach(ctx context.Context) error {
	table, err := scratch.Open(ctx, t.base(), t.probeTable())
	if err != nil {
		return err
	}
	defer table.Close()
	_, err = table.Admin.Describe(ctx)
	switch {
	case err == nil:
		return fmt.Errorf("%s exists already", table.Place.Name())
	case status.Code(err) != codes.NotFound:
		return fmt.Errorf("reach %s: %w", table.Place.InstanceName(), err)
	}
	return nil
}

// check runs the migrations beside each other and the assumptions, as they mostly wait. The
// measurements then have the instance to themselves.
func (t *Test) check(ctx context.Context, report func(Result)) error {
	assumptions := t.probes(Assumption)
	measurements := t.probes(Measurement)
	var site *probe.Site
	if len(assumptions)+len(measurements) > 0 {
		setup, cancel := scratch.Outlast(ctx)
		defer cancel()
		var err error
		site, err = probe.Open(setup, t.base(), t.probeTable())
		if err != nil {
			return err
		}
		defer site.Close()
	}
	runProbes := func(kind Kind, probes []probe.Probe) {
		for _, p := range probes {
			if ctx.Err() == nil {
				report(probeResult(probeCheck(kind, p), site.Run(ctx, p)))
			}
		}
	}

	migrated := make([][]Result, len(t.layouts()))
	var migrations sync.WaitGroup
	for i, l := range t.layouts() {
		migrations.Go(func() { migrated[i] = t.migrate(ctx, l) })
	}
	runProbes(Assumption, assumptions)
	migrations.Wait()
	for _, results := range migrated {
		for _, res := range results {
			report(res)
		}
	}
	runProbes(Measurement, measurements)
	return nil
}

package selftest

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// requestsPerStep is how many random requests are compared while a step runs, and again after it.
const requestsPerStep = 25

// step is one thing that an operator would do.
type step struct {
	name string
	do   func(context.Context) error
}

// steps moves the tenant "a", which the random requests use, apart from the others, so that scans
// cross tenants at different stages.
func (m *migration) steps() []step {
	all := []string{"a", tenants.Everyone}
	one, others := all[:1], all[1:]
	return []step{
		m.advance(all, tenants.Replicate),
		{"backfill", func(ctx context.Context) error { return m.backfill(ctx, all) }},
		m.advance(all, tenants.Verify),
		m.sweep(all),
		m.advance(others, tenants.SwitchRead),
		m.rollback(others, tenants.Verify),
		m.advance(all, tenants.SwitchRead),
		m.sweep(all),
		m.advance(one, tenants.StopWrite),
		m.advance(others, tenants.StopWrite),
		{"finish", m.finish},
	}
}

func (m *migration) takeSteps(ctx context.Context) error {
	for _, s := range m.steps() {
		during, duringCtx := errgroup.WithContext(ctx)
		during.Go(func() error { return s.do(duringCtx) })
		during.Go(func() error { return m.comparison.Send(duringCtx, requestsPerStep, m.stubs...) })
		if err := during.Wait(); err != nil {
			return fmt.Errorf("during %s: %w", s.name, err)
		}
		err := m.comparison.Send(ctx, requestsPerStep, m.stubs...)
		if err == nil {
			err = m.comparison.CompareAll(ctx, m.stubs[0])
		}
		if err != nil {
			return fmt.Errorf("after %s: %w", s.name, err)
		}
	}
	return nil
}

func (m *migration) advance(names []string, to tenants.Stage) step {
	return step{"the advance to " + string(to), func(ctx context.Context) error {
		_, err := m.driver.Advance(ctx, cutover.Move{Tenants: names, To: to, Confirm: m.cfg.Name})
		return err
	}}
}

func (m *migration) rollback(names []string, to tenants.Stage) step {
	return step{"the rollback to " + string(to), func(ctx context.Context) error {
		_, err := m.driver.Rollback(ctx, cutover.Move{Tenants: names, To: to})
		return err
	}}
}

func (m *migration) backfill(ctx context.Context, names []string) error {
	res, err := backfill.Run(ctx, m.cfg, backfill.Options{Tenants: names, Workers: 2})
	m.copied = res.Copied
	return err
}

func (m *migration) sweep(names []string) step {
	return step{"a sweep", func(ctx context.Context) error {
		_, err := verify.Sweep(ctx, m.cfg, verify.Options{Tenants: names, Workers: 2})
		return err
	}}
}

func (m *migration) finish(ctx context.Context) error {
	_, err := m.driver.Finish(ctx, cutover.FinishOptions{Workers: 2})
	return err
}

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/tenants"
)

// fewestPriced requests warm a server up, and are the least that a price rests on.
const fewestPriced = 3

// price is what one request costs, with the work that it leaves behind.
type price struct {
	cpu   time.Duration // of the server
	calls float64
}

// priceOf returns the mean price of n requests through s, from the first-th on.
func (m *migration) priceOf(ctx context.Context, s *server, u use, first, n int) (price, error) {
	var before time.Duration
	used, err := m.lab.trafficOf(ctx, m.tables(), func() (err error) {
		before, err = s.cpu()
		for i := first; i < first+n && err == nil; i++ {
			err = u.do(ctx, s.table, i)
		}
		return err
	})
	after, errAfter := s.cpu()
	each := price{cpu: (after - before) / time.Duration(n), calls: float64(used.calls()) / float64(n)}
	return each, errors.Join(err, errAfter)
}

// surveyCPU prints what each use costs the sidecar, as a multiple of a bare relay's CPU time, and its calls to the
// tables. Unlike latencies, these mean something on a busy machine.
func surveyCPU(layout config.Layout) func(context.Context, *lab) error {
	return func(ctx context.Context, l *lab) error {
		rows, data := l.surveyData()
		source, err := l.newTable(ctx, data...)
		if err != nil {
			return err
		}
		m, err := l.migrate(ctx, setup{source: source, layout: layout, tenants: migrating, sample: defaultSample})
		if err != nil {
			return err
		}
		proxy, errProxy := m.startProxy(ctx)
		relay, errRelay := m.startRelay(ctx)
		if err := errors.Join(errProxy, errRelay); err != nil {
			return err
		}
		uses := slices.DeleteFunc(surveyUses(rows), func(u use) bool { return !l.cases.MatchString(u.name) })
		table := [][]string{{"CPU / calls", "relay"}}
		bare := make([]time.Duration, len(uses))
		counts := make([]int, len(uses))
		for i, u := range uses {
			if bare[i], counts[i], err = m.baseline(ctx, relay, u); err != nil {
				return err
			}
			table = append(table, []string{u.name, latency(bare[i]).text})
		}
		for step, stage := range surveyStages {
			err = m.reach(ctx, stage)
			if err == nil && stage == tenants.Verify && !l.hurry {
				err = passFirstReads(ctx, migrating, proxy.table)
			}
			if err != nil {
				return err
			}
			table[0] = append(table[0], string(stage))
			for i, u := range uses {
				errWarmUp := repeat(ctx, fewestPriced, u.on(proxy.table))
				p, err := m.priceOf(ctx, proxy, u, (step+1)*counts[i], counts[i])
				if err := errors.Join(errWarmUp, err); err != nil {
					return fmt.Errorf("%s at %s: %w", u.name, stage, err)
				}
				table[i+1] = append(table[i+1], fmt.Sprintf("%.1f / %.1f", float64(p.cpu)/float64(bare[i]), p.calls))
			}
		}
		l.table(table)
		return nil
	}
}

// baseline returns a use's CPU time in the relay, and how many requests make a fair sample of it.
func (m *migration) baseline(ctx context.Context, relay *server, u use) (cpu time.Duration, n int, _ error) {
	const sample = 20 * time.Millisecond
	first, err := m.priceOf(ctx, relay, u, 0, fewestPriced)
	if err != nil {
		return 0, 0, err
	}
	n = max(fewestPriced, m.lab.scaled(int(sample/max(first.cpu, time.Microsecond))))
	settled, err := m.priceOf(ctx, relay, u, 0, n)
	return settled.cpu, n, err
}

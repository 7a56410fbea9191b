package selftest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/conformance"
	"github.com/btmigrate/btmigrate/internal/testing/workload"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

const (
	proxyCount = 2
	// fillerRows give the backfill and the sweeps more to do than the rows that requests meet.
	fillerRows = 200
	// busyTenant has the rows that the workload's clients fight over.
	busyTenant = "~busy"
	// migrationTimeout leaves room for replication, which a sweep waits for, to be minutes behind.
	migrationTimeout = 15 * time.Minute
)

// busyRows has two rows of one user, which pack puts in one.
var busyRows = []string{busyTenant + "#u#1", busyTenant + "#u#2", busyTenant + "#v#1"}

// migration is one layout's scratch migration. Two kinds of traffic go through its proxies: the
// workload, whose clients race on a few rows, and the comparison's requests, one at a time.
type migration struct {
	test   *Test
	layout layout
	cfg    config.Config

	driver     *cutover.Driver
	comparison *conformance.Comparison
	// stock and stubs are the source as each proxy serves it, for the workload and the comparison.
	stock []*bigtable.Table
	stubs []*conformance.Table

	proxies []*dualwrite.Proxy
	closers []io.Closer

	copied   int64 // rows, by the backfill
	requests int   // of the workload
}

// migrate returns the results of a layout's two checks.
func (t *Test) migrate(ctx context.Context, l layout) []Result {
	ctx, cancel := context.WithTimeout(ctx, migrationTimeout)
	defer cancel()
	m := &migration{test: t, layout: l, cfg: t.configure(l)}
	defer m.close(ctx)
	err := m.createTables(ctx)
	if err == nil {
		err = m.connect(ctx)
	}
	if err == nil {
		err = m.runUnderTraffic(ctx)
	}
	return m.results(err)
}

func (m *migration) createTables(ctx context.Context) error {
	setup, cancel := scratch.Outlast(ctx)
	defer cancel()
	for _, place := range []config.Table{m.cfg.Source, m.test.referenceTable(m.layout)} {
		table, err := scratch.Open(ctx, m.cfg, place)
		if err != nil {
			return err
		}
		m.closers = append(m.closers, table)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := table.Create(setup, m.layout.families()); err != nil {
			return err
		}
	}
	return nil
}

// initialise follows the filling of the source, whose rows show it the order of families.
func (m *migration) initialise(ctx context.Context) error {
	setup, cancel := scratch.Outlast(ctx)
	defer cancel()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if _, err := cutover.Init(setup, m.cfg); err != nil {
		return fmt.Errorf("init: %w", err)
	}
	return nil
}

// connect fills the tables, and starts the migration, the driver and the proxies.
func (m *migration) connect(ctx context.Context) error {
	conn, err := bt.Dial(ctx, m.cfg, m.cfg.Source, bt.Light)
	if err != nil {
		return err
	}
	m.closers = append(m.closers, conn)
	m.comparison = conformance.NewComparison(conformance.Setup{
		Seed:        m.test.opts.Seed,
		Name:        m.layout.name,
		Reference:   conformance.TableOn(conn, m.test.referenceTable(m.layout)),
		Aggregates:  m.layout.aggregates,
		OtherTenant: busyTenant,
	})
	if err := m.comparison.Fill(ctx, conformance.TableOn(conn, m.cfg.Source), fillerRows); err != nil {
		return fmt.Errorf("fill the tables: %w", err)
	}
	if err := m.initialise(ctx); err != nil {
		return err
	}
	m.driver, err = cutover.Open(ctx, m.cfg)
	if err != nil {
		return err
	}
	m.closers = append(m.closers, m.driver)
	for range proxyCount {
		if err := m.startProxy(ctx); err != nil {
			return fmt.Errorf("start a proxy: %w", err)
		}
	}
	return nil
}

func (m *migration) startProxy(ctx context.Context) error {
	proxy, err := dualwrite.Open(ctx, m.cfg)
	if err != nil {
		return err
	}
	m.proxies = append(m.proxies, proxy)
	client, err := proxy.Client(ctx)
	if err != nil {
		return err
	}
	conn, err := proxy.Conn()
	if err != nil {
		return err
	}
	m.stock = append(m.stock, client.Open(m.cfg.Source.Table))
	m.stubs = append(m.stubs, conformance.TableOn(conn, m.cfg.Source))
	return nil
}

// close ignores errors, as whatever was left undone goes with the tables.
func (m *migration) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.Timing.WriteTimeout)
	defer cancel()
	for _, proxy := range m.proxies {
		_ = proxy.Close(ctx)
	}
	for _, closer := range slices.Backward(m.closers) {
		_ = closer.Close()
	}
}

func (m *migration) runUnderTraffic(ctx context.Context) error {
	traffic := workload.Start(ctx, m.test.opts.Seed, busyRows, m.pause(), m.stock...)
	err := m.takeSteps(ctx)
	failures := traffic.Stop()
	m.requests = traffic.Requests()
	switch {
	case err != nil:
		return err
	case len(failures) > 0:
		return fmt.Errorf("%d of %d requests failed, the first being %w", len(failures), m.requests, failures[0])
	}
	return traffic.Check(m.stock[0])
}

// pause is the longest time between a client's requests. It grows with the protocol's waits, so that
// a migration has a few thousand requests however long it takes.
func (m *migration) pause() time.Duration { return m.cfg.Timing.Settle() / 200 }

// results gives the failure that ended the migration, if any, to the check that it belongs to.
func (m *migration) results(err error) []Result {
	migrated := Result{Check: m.layout.migrationCheck(), Status: OK, Requests: m.requests}
	migrated.Detail = fmt.Sprintf("%d rows copied", m.copied)
	conformed := Result{Check: m.layout.conformanceCheck(), Status: OK}
	if m.comparison != nil {
		conformed.Requests = m.comparison.Compared
		if odd := m.comparison.Leniencies; len(odd) > 0 {
			conformed.Status = Warning
			conformed.Detail = fmt.Sprintf("%d invalid requests were treated differently: %s", len(odd), odd[0])
		}
	}
	if err != nil {
		failed, other := &migrated, &conformed
		if errors.Is(err, conformance.ErrDiffers) {
			failed, other = other, failed
		}
		failed.Status = Failed
		failed.Detail = err.Error()
		other.Status = Skipped
		other.Detail = "cut short by " + failed.Name
	}
	return []Result{migrated, conformed}
}

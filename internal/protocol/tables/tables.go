// Package tables holds a process's connections to the tables of a migration, and checks that each of them
// answers from the cluster that the log names.
package tables

import (
	"context"
	"errors"

	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/tenants"
)

// Tables is one process's connections. It is safe for concurrent use.
type Tables struct {
	Config         config.Config
	Source, Target *bt.Table
	// Stored is the source as Bigtable has it. That is Source, unless that is read through a layout.
	Stored *bt.Table
	// Journal and Control are nil for a translator.
	Journal *bt.Table
	Control *control.Control

	traffic   Traffic
	native    bool      // the target stores cells unchanged
	anyNative bool      // it does so for some rows, at least
	own       *bt.Table // see [Tables.Own]
	// unchecked holds the tables without their observers.
	unchecked map[tenants.Table]*bt.Table
	clusters  clusterWatch
	order     orderSeen
	closers   []func() error
}

// Open dials the tables of cfg, which must be resolved. It reads nothing. The caller must close them.
func Open(ctx context.Context, cfg config.Config, traffic Traffic) (*Tables, error) {
	mapping, err := cfg.Mapping()
	if err != nil {
		return nil, err
	}
	t := &Tables{Config: cfg, traffic: traffic, native: mapping.Native(), anyNative: mapping.AnyNative()}
	t.clusters.wake = make(chan struct{}, 1)
	t.clusters.stop = func() {}
	if err := t.dial(ctx, traffic); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// Close hangs up.
func (t *Tables) Close() error {
	t.StopWatching()
	var errs []error
	for _, closer := range t.closers {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

// Traffic picks the app profiles that a process uses.
type Traffic bool

// The kinds of traffic.
const (
	Serving Traffic = false
	Batch   Traffic = true
)

func (t *Tables) dial(ctx context.Context, traffic Traffic) (err error) {
	cfg := t.Config
	open := func(table config.Table, api bt.API) *bt.Table {
		var conn bt.Conn
		if err != nil {
			return nil
		}
		if conn, err = bt.Dial(ctx, cfg, table, api); err != nil {
			return nil
		}
		t.closers = append(t.closers, conn.Close)
		if traffic == Batch && api == bt.Data {
			table.AppProfile = table.BatchAppProfile
		}
		return bt.NewTable(conn, table.Name(), table.AppProfile)
	}
	source := open(cfg.Source, bt.Data)
	target := open(cfg.Target, bt.Data)
	if err != nil {
		return err
	}
	target = target.WithNames(cfg.Rename.Map())
	t.unchecked = map[tenants.Table]*bt.Table{tenants.SourceTable: source, tenants.TargetTable: target}
	t.Source = source.WithObserver(t.observer(tenants.SourceTable))
	t.Target = target.WithObserver(t.observer(tenants.TargetTable))
	t.Stored = t.Source
	t.own = source
	if traffic == Batch {
		t.watchOrder()
	}
	if cfg.Finished {
		return nil
	}
	journal := open(cfg.Journal(), bt.Light)
	if err != nil {
		return err
	}
	t.Journal = journal.WithObserver(t.observer(tenants.ControlTable))
	if t.Control, err = control.Open(ctx, cfg); err != nil {
		return err
	}
	t.closers = append(t.closers, t.Control.Close)
	t.unchecked[tenants.ControlTable] = t.Control.Table()
	t.Control.Observe(t.observer(tenants.ControlTable))
	return nil
}

// Own returns the source for requests that concern only pending tenants. Its replies may come from any cluster.
func (t *Tables) Own() *bt.Table { return t.own }

// ReadThrough has the source reached through conn, which translates. It must be called before t is shared.
func (t *Tables) ReadThrough(conn grpc.ClientConnInterface) {
	t.own = bt.NewTable(conn, t.Stored.Name, t.Stored.Profile)
	t.Source = t.own
	if t.traffic == Batch {
		t.Source = t.Source.WithOrder(t.order.into(&t.order.seen.Source))
	}
}

// OfSource returns the tables of the finished migration, given as cfg, whose target is t's source. They borrow
// t's connection, and its check of the cluster that answers.
func (t *Tables) OfSource(cfg config.Config) *Tables {
	table := t.Stored.WithNames(cfg.Rename.Map())
	inner := &Tables{Config: cfg, Source: table, Stored: table, Target: table, own: table}
	inner.clusters.stop = func() {}
	return inner
}

// Patient returns the options of a read that nobody is waiting on: it resumes after errors and hangs.
func (t *Tables) Patient() bt.ReadOptions {
	timeout := t.Config.LiveTiming().WriteTimeout
	return bt.ReadOptions{Retry: true, Stall: timeout, LongestStall: 16 * timeout}
}

// Promptly is how long a member waits for the target's word on the log before it does without.
func (t *Tables) Promptly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, interval.MarkerTimeout(t.Config.LiveTiming()))
}

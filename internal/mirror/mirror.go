// Package mirror keeps the target equal to the source, and moves each row's home from one to the
// other.
//
// Before a source row changes, an intent on its target row says so, and readers of the target leave
// such a row to the source. A sync then copies the row's state, not the operation, on condition that
// the row's token is the one that it saw before reading the source; so of two overlapping syncs one
// starts again, and an old state never replaces a newer one. It clears only intents whose writes
// had settled before that read. Hence a row without intents equals its source. A seal closes a row
// to new intents; once the last has cleared, the two sides are equal and the target is its home.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/tenants"
)

// Mirror is one process's hold on the tables of a migration. It is safe for concurrent use.
type Mirror struct {
	Config         config.Config
	Source, Target *bt.Table
	Layout         *layout.Mapping
	Rules          *exclude.Rules
	Tenants        *tenants.Resolver
	// Control is nil in translator mode.
	Control *control.Control
	// Member is nil until Join. Only a member may sync.
	Member *control.Member

	journal *bt.Table
	// unchecked holds the tables without their observers.
	unchecked map[tenants.Table]*bt.Table
	clusters  clusterWatch
	order     orderSeen
	shape     atomic.Pointer[Shape]
	inFlight  *semaphore.Weighted // bytes that syncs hold between reading and writing
	closers   []func() error

	// recorded is the last entry that the target is known to know of, and unasked is set while a
	// question to it about the log has had no answer.
	recorded atomic.Int64
	unasked  atomic.Bool
	leads    sync.Map // by family, the lead that the target is known to have been told of
}

// Traffic picks the app profiles that a Mirror uses.
type Traffic bool

// The kinds of traffic.
const (
	Serving Traffic = false
	Batch   Traffic = true
)

// Open dials the tables of cfg, which must be resolved. It reads nothing: call [Mirror.Join],
// [Mirror.Load] or [Mirror.Translate] next. The caller must close the mirror.
func Open(ctx context.Context, cfg config.Config, traffic Traffic) (_ *Mirror, err error) {
	m := &Mirror{Config: cfg, inFlight: semaphore.NewWeighted(maxSyncBytes)}
	m.shape.Store(&Shape{data: notMeta})
	m.clusters.wake = make(chan struct{}, 1)
	m.clusters.stop = func() {}
	if m.Layout, err = cfg.Mapping(); err != nil {
		return nil, err
	}
	if m.Rules, err = exclude.New(cfg.Exclude.Spec()); err != nil {
		return nil, err
	}
	if m.Tenants, err = tenants.NewResolver(cfg.Key); err != nil {
		return nil, err
	}
	if err := m.dial(ctx, traffic); err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	return m, nil
}

func (m *Mirror) dial(ctx context.Context, traffic Traffic) (err error) {
	cfg := m.Config
	open := func(t config.Table, api bt.API) *bt.Table {
		var conn bt.Conn
		if err != nil {
			return nil
		}
		if conn, err = bt.Dial(ctx, cfg, t, api); err != nil {
			return nil
		}
		m.closers = append(m.closers, conn.Close)
		if traffic == Batch && api == bt.Data {
			t.AppProfile = t.BatchAppProfile
		}
		return bt.NewTable(conn, t.Name(), t.AppProfile)
	}
	source, target := open(cfg.Source, bt.Data), open(cfg.Target, bt.Data)
	if err != nil {
		return err
	}
	m.unchecked = map[tenants.Table]*bt.Table{tenants.SourceTable: source, tenants.TargetTable: target}
	m.Source = source.WithObserver(m.observer(tenants.SourceTable))
	m.Target = target.WithObserver(m.observer(tenants.TargetTable))
	if traffic == Batch {
		m.watchOrder()
	}
	if cfg.Finished {
		return nil
	}
	journal := open(cfg.Journal(), bt.Light)
	if err != nil {
		return err
	}
	m.journal = journal.WithObserver(m.observer(tenants.ControlTable))
	if m.Control, err = control.Open(ctx, cfg); err != nil {
		return err
	}
	m.closers = append(m.closers, m.Control.Close)
	m.unchecked[tenants.ControlTable] = m.Control.Table()
	m.Control.Observe(m.observer(tenants.ControlTable))
	return nil
}

// Unchecked returns a table whose replies may come from any cluster.
func (m *Mirror) Unchecked(table tenants.Table) *bt.Table { return m.unchecked[table] }

// ErrTranslator is the error for anything but a proxy that is given a translator's configuration.
var ErrTranslator = fmt.Errorf("%w: the configuration says `finished: true`, which only a proxy can run with", config.ErrInvalid)

// Load reads the log, for a process that is not a member.
func (m *Mirror) Load(ctx context.Context) (*log.State, error) {
	if m.Control == nil {
		return nil, ErrTranslator
	}
	state, err := m.Control.State(ctx)
	if err != nil {
		return nil, err
	}
	return state, m.follow(state)
}

// Join makes this process a member under id, until the mirror is closed. It fails if the target shows
// that the log is out of date, or if a table answers from another cluster than the migration's.
func (m *Mirror) Join(ctx context.Context, id string, role tenants.Role, hooks control.Hooks) (err error) {
	if m.Control == nil {
		return ErrTranslator
	}
	if err := m.confirmLog(ctx); err != nil {
		return err
	}
	state, err := m.Control.State(ctx)
	if err != nil {
		return err
	}
	if err := m.confirmClusters(ctx, state); err != nil {
		return err
	}
	hooks.OnState = func(state *log.State) error {
		m.expectClusters(state)
		return m.follow(state)
	}
	hooks.BeforeRenew = m.askTarget
	callers := hooks.Profiles
	hooks.Profiles = func() []tenants.ProfileUse {
		if callers == nil {
			return m.pinnedProfiles()
		}
		return append(m.pinnedProfiles(), callers()...)
	}
	if m.Member, err = m.Control.Join(ctx, id, role, hooks); err == nil {
		m.watchClusters(ctx)
	}
	return err
}

// Close leaves the migration, waiting for writes in flight as long as ctx allows, and hangs up.
func (m *Mirror) Close(ctx context.Context) error {
	var errs []error
	m.clusters.stop()
	if m.Member != nil {
		errs = append(errs, m.Member.Leave(ctx))
	}
	for _, closer := range m.closers {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

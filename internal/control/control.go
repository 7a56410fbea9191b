// Package control reads and writes the control table: the log, the members and their leases, and
// the records that jobs keep.
//
// Three rules keep live members within one rung of each other. A member registers before it reads
// the log, and the driver appends before it lists the members, so one of them sees the other. A
// member acknowledges an entry only when nothing begun under an earlier one can still take effect.
// And a member that stays silent loses its lease before the driver goes on without it.
package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Families of the control table.
const (
	recordFamily = "r" // the log and jobs: one version, at timestamp zero, kept for good
	reportFamily = "e" // what members report: stamped with their clock, and aged out
)

// reportAge is how long a report outlives its member.
const reportAge = 30 * 24 * time.Hour

// Schema is the control table's.
func Schema() row.Schema {
	return row.Schema{Families: []row.Family{
		{Name: reportFamily, GC: row.GCRule{Union: []row.GCRule{{MaxVersions: 1}, {MaxAge: reportAge}}}},
		{Name: recordFamily},
	}}
}

// ErrNoLog means that the control table is missing or its log is empty.
var ErrNoLog = errors.New("the migration has no log")

// Control is the control table of one migration. It is safe for concurrent use.
type Control struct {
	cfg      config.Config
	conn     bt.Conn
	table    *bt.Table
	identity log.Identity // what cfg asks for, without an id
	layout   *layout.Mapping
	leniency Leniency
	head     atomic.Pointer[head]
	expected atomic.Pointer[Stamp] // see [Control.Expect]
}

// Open dials the control table of cfg, which must be resolved. It reads nothing.
func Open(ctx context.Context, cfg config.Config) (*Control, error) {
	identity, _, err := Identify(cfg)
	if err != nil {
		return nil, err
	}
	mapping, err := cfg.Mapping()
	if err != nil {
		return nil, err
	}
	conn, err := bt.Dial(ctx, cfg, cfg.Control, bt.Light)
	if err != nil {
		return nil, err
	}
	c := &Control{
		cfg: cfg, conn: conn, identity: identity, layout: mapping,
		table: bt.NewTable(conn, cfg.Control.Name(), cfg.Control.AppProfile),
	}
	c.head.Store(&head{state: &log.State{}})
	c.cfg = cfg.WithLiveTiming(c.Timing)
	return c, nil
}

// Table returns the control table itself, without an observer.
func (c *Control) Table() *bt.Table { return bt.NewTable(c.conn, c.table.Name, c.table.Profile) }

// Observe has each reply's cluster reported. Call it before c is shared.
func (c *Control) Observe(observer bt.ClusterObserver) { c.table = c.table.WithObserver(observer) }

// Close closes the connection.
func (c *Control) Close() error { return c.conn.Close() }

// Config returns the configuration that c was opened with, whose live timings are the log's.
func (c *Control) Config() config.Config { return c.cfg }

// ID returns the migration's id, once the log has been read.
func (c *Control) ID() string { return c.head.Load().state.Identity.ID }

// Identify returns the identity that cfg asks for, without an id, and the version of its layout that a new
// migration gets.
func Identify(cfg config.Config) (log.Identity, int, error) {
	mapping, err := cfg.Mapping()
	if err != nil {
		return log.Identity{}, 0, err
	}
	rules, err := exclude.New(cfg.Exclude.Spec())
	if err != nil {
		return log.Identity{}, 0, err
	}
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil {
		return log.Identity{}, 0, err
	}
	t := cfg.Timing
	stored := mapping.Fingerprint() + cfg.Rename.Map().Fingerprint()
	return log.Identity{
		Name: cfg.Name, Source: cfg.Source.Name(), Target: cfg.Target.Name(),
		Key: resolver.Fingerprint(), Layout: stored, Exclude: rules.Fingerprint(),
		Poll: t.Poll, Lease: t.Lease, WriteTimeout: t.WriteTimeout, Grace: t.Grace, MaxStale: t.MaxStale,
	}, mapping.Version(), nil
}

// CheckLayout returns an error if the log asks for another definition, or another version of the layout, than this
// program has.
func (c *Control) CheckLayout(state *log.State) error {
	if err := c.checkDefinition(state); err != nil {
		return err
	}
	switch version := c.layout.Version(); {
	case c.layout.Supports(state.LayoutVersion):
		return nil
	case c.layout.Builtin() && len(c.cfg.Layout.Options) > 0:
		return fmt.Errorf("%w: layout.options asks for version %d of %s, and the migration stays at version %d: "+
			"remove the option", config.ErrInvalid, version, c.cfg.Layout.Kind, state.LayoutVersion)
	case version < state.LayoutVersion:
		return fmt.Errorf("%w: this program has version %d of layout %q, and the migration has moved on to version %d",
			config.ErrInvalid, version, c.cfg.Layout.Kind, state.LayoutVersion)
	default:
		return fmt.Errorf(
			"%w: this program has version %d of layout %q, and the migration is at version %d: run `%s` with the new one",
			config.ErrInvalid, version, c.cfg.Layout.Kind, state.LayoutVersion, suggest.Init.Line(c.cfg))
	}
}

func (c *Control) retry(ctx context.Context, op func(context.Context) error) error {
	return bt.Do(ctx, c.Timing().WriteTimeout, op)
}

var hostname = sync.OnceValue(func() string {
	name, _ := os.Hostname() // only a label
	return name
})

// who names the person or account that runs this process, for the audit trail.
var who = sync.OnceValue(func() string {
	name := os.Getenv("BTMIGRATE_USER")
	if u, err := user.Current(); name == "" && err == nil {
		name = u.Username + "@" + hostname()
	}
	return name
})

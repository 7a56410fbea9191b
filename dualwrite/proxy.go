// Package dualwrite serves Bigtable's data API for a table under migration, and routes each row by
// its tenant's stage. To the application the table behaves as one Bigtable table throughout.
//
// A Go service gets a stock client from [Proxy.Client]. Any other language connects to
// [RunSidecar]. Either way the application keeps speaking the source's layout, and other tables pass
// through.
package dualwrite

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Proxy serves one or more migrations. It is safe for concurrent use.
type Proxy struct {
	engines []*engine
	byTable map[string]*engine // by each full name that the application may use

	writing atomic.Int64 // requests that may write
	closed  atomic.Bool

	mu      sync.Mutex
	closers []func() error           // of the clients handed out and the admin connections
	admin   map[config.Table]bt.Conn // dialled on first use
}

// Open registers a proxy with each migration and reads its log. It fails if a migration has not been
// initialised, or if its configuration disagrees with the log. The proxy outlives ctx, and must be
// closed.
func Open(ctx context.Context, cfg config.Config, more ...config.Config) (*Proxy, error) {
	p := &Proxy{byTable: map[string]*engine{}, admin: map[config.Table]bt.Conn{}}
	for _, cfg := range append([]config.Config{cfg}, more...) {
		if err := p.add(ctx, cfg); err != nil {
			return nil, errors.Join(err, p.Close(ctx))
		}
	}
	return p, nil
}

func (p *Proxy) add(ctx context.Context, cfg config.Config) error {
	cfg, err := cfg.Resolved()
	if err != nil {
		return err
	}
	for _, other := range p.engines {
		o := other.cfg
		if o.Source.Name() == cfg.Source.Name() || o.Target.Name() == cfg.Target.Name() ||
			o.Source.Name() == cfg.Target.Name() || o.Target.Name() == cfg.Source.Name() {
			return fmt.Errorf("%w: migrations %q and %q share a table", config.ErrInvalid, o.Name, cfg.Name)
		}
	}
	e, err := openEngine(ctx, cfg)
	if err != nil {
		return fmt.Errorf("open migration %q: %w", cfg.Name, err)
	}
	p.engines = append(p.engines, e)
	for _, name := range e.names() {
		if other := p.byTable[name]; other != nil && other != e {
			return fmt.Errorf("%w: migrations %q and %q both serve %s", config.ErrInvalid, other.cfg.Name, cfg.Name, name)
		}
		p.byTable[name] = e
	}
	return nil
}

var errClosed = status.Error(codes.FailedPrecondition, "btmigrate: the proxy is closed")

// Ready returns nil if the proxy can serve requests, and otherwise why not. A proxy that has lost
// the control table is still ready, until max_stale has passed.
func (p *Proxy) Ready() error {
	if p.closed.Load() {
		return errClosed
	}
	for _, e := range p.engines {
		if _, err := e.look(); err != nil {
			return err
		}
		if err := e.migration.Follower.Refusal(); err != nil {
			return err
		}
		if err := e.tables.Misrouted(); bt.Refused(err) {
			return err
		}
	}
	return nil
}

// enter admits a write, unless the proxy is closed. The caller must call leave if it does.
func (p *Proxy) enter() bool {
	p.writing.Add(1)
	if p.closed.Load() {
		p.leave()
		return false
	}
	return true
}

func (p *Proxy) leave() { p.writing.Add(-1) }

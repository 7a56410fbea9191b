// Package testbed sets up a migration on the emulator, for this module's tests.
package testbed

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
)

// The ids of the tables.
const (
	Source  = "users_v1"
	Target  = "users_v2"
	Control = "users_control"
	Journal = "users_journal"
)

// Place returns the table of that id in a bed's instance.
func Place(id string) config.Table { return config.Table{Project: "demo", Instance: "demo", Table: id} }

// Layouts for the default key, "{tenant}#{user}#{period}".
var (
	Copy      = config.Layout{Kind: "copy"}
	Salted    = config.Layout{Kind: "copy", Key: "{hash(user)%4}#{tenant}#{user}#{period}"}
	Reordered = config.Layout{Kind: "copy", Key: "{user}#{tenant}#{period}"}
	Pack      = config.Layout{Kind: "pack", Key: "{tenant}#{user}#"}
	// PackV1 makes a table in version 1 of the format, which Pack then serves too.
	PackV1 = config.Layout{Kind: "pack", Key: "{tenant}#{user}#", Options: map[string]string{"version": "1"}}
)

// Ordered lists, by name, the layouts that can serve any range.
var Ordered = map[string]config.Layout{"copy": Copy, "salted": Salted, "pack": Pack}

// Options describe a bed. The zero value is a copy of a table with the families "d" and "e".
type Options struct {
	Layout   config.Layout
	Families map[string]bigtable.Family
	// Configure changes the configuration before it is resolved.
	Configure func(*config.Config)
	// Prepare runs once the source exists, before the migration does.
	Prepare func(*Bed)
	// NoInit leaves out cutover.Init.
	NoInit bool
}

// Bed is an emulator with a source table and a migration. Its methods fail the test on error, and
// whatever they open is closed when the test ends.
type Bed struct {
	T   testing.TB
	Ctx context.Context
	*stand.Stand
	// Config has no soak times, and no limit on the target's latency.
	Config config.Config

	driver  *cutover.Driver
	control *control.Control
}

// Run runs test on virtual time, with the default timings and no sockets.
func Run(t *testing.T, opts Options, test func(*testing.T, *Bed)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, start(t, opts, true)) })
}

// Listen returns a bed on real time and a loopback port, with timings short enough for that.
func Listen(t testing.TB, opts Options) *Bed {
	t.Helper()
	return start(t, opts, false)
}

func start(t testing.TB, opts Options, virtual bool) *Bed {
	t.Helper()
	b := &Bed{T: t, Ctx: context.Background(), Config: config.Default()}
	if opts.Families == nil {
		opts.Families = map[string]bigtable.Family{"d": {}, "e": {}}
	}
	var err error
	b.Stand, err = stand.Start(b.Ctx, emulator.Options{InMemory: virtual}, Place(Source), opts.Families)
	b.Must(err)
	t.Cleanup(b.Server.Close)

	cfg := &b.Config
	cfg.Name = "users"
	cfg.Key = "{tenant}#{user}#{period}"
	cfg.Layout = opts.Layout
	cfg.Source = Place(Source)
	cfg.Target = Place(Target)
	cfg.Source.Endpoint = b.Server.Addr()
	cfg.Target.Endpoint = b.Server.Addr()
	cfg.Gates.Soak = 0
	cfg.Gates.FinalSoak = 0
	cfg.Gates.MaxLatencyRatio = 1000
	if virtual {
		*cfg = b.As("test")
	} else {
		cfg.Timing = config.Timing{Poll: 20 * time.Millisecond, Lease: 3 *
			time.Second, WriteTimeout: time.Second, Grace: 50 * time.Millisecond, MaxStale: time.Minute}
	}
	if opts.Configure != nil {
		opts.Configure(cfg)
	}
	*cfg, err = cfg.Resolved()
	b.Must(err)
	if opts.Prepare != nil {
		opts.Prepare(b)
	}
	if !opts.NoInit {
		_, err = cutover.Init(b.Ctx, *cfg)
		b.Must(err)
	}
	return b
}

// Must fails the test if err is set.
func (b *Bed) Must(err error) {
	if err != nil {
		b.T.Helper()
		b.T.Fatal(err)
	}
}

// CreateTable creates a table beside the source.
func (b *Bed) CreateTable(id string, families map[string]bigtable.Family) {
	b.T.Helper()
	b.Must(b.Admin.CreateTableFromConf(b.Ctx, &bigtable.TableConf{TableID: id, ColumnFamilies: families}))
}

// As returns the configuration for a process that connects in memory under a caller name, which
// faults can match.
func (b *Bed) As(caller string) config.Config {
	cfg := b.Connect(b.Config, caller)
	cfg.Service = caller
	return cfg
}

// Table returns a table with no proxy in between.
func (b *Bed) Table(id string) *bigtable.Table { return b.Client.Open(id) }

// Driver returns a driver, always the same.
func (b *Bed) Driver() *cutover.Driver {
	b.T.Helper()
	if b.driver == nil {
		driver, err := cutover.Open(b.Ctx, b.Config)
		b.Must(err)
		b.driver = driver
		b.T.Cleanup(func() { _ = driver.Close() })
	}
	return b.driver
}

// App is a service that embeds a proxy.
type App struct {
	*bigtable.Table // the source, through the proxy
	Proxy           *dualwrite.Proxy
	Client          *bigtable.Client
}

// App starts a proxy under a caller name.
func (b *Bed) App(caller string) *App {
	b.T.Helper()
	return b.AppWith(b.As(caller))
}

// AppWith starts a proxy with any configuration.
func (b *Bed) AppWith(cfg config.Config) *App {
	b.T.Helper()
	proxy, err := dualwrite.Open(b.Ctx, cfg)
	b.Must(err)
	b.T.Cleanup(func() {
		ctx, cancel := context.WithTimeout(b.Ctx, 3*cfg.Timing.Settle())
		defer cancel()
		_ = proxy.Close(ctx) // a fault may still be in place
	})
	client, err := proxy.Client(b.Ctx)
	b.Must(err)
	return &App{Table: client.Open(cfg.Source.Table), Proxy: proxy, Client: client}
}

// Crash stops the proxy without draining or deregistering.
func (a *App) Crash() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = a.Proxy.Close(ctx) // it reports that it stays registered
}

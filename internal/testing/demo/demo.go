// Package demo runs a whole migration under live traffic on the embedded emulator, and measures it.
// The benchmarks use its [Data] too.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
)

const (
	place       = "demo" // the project and the instance
	sourceTable = "analytics_v1"
	targetTable = "analytics_v2"
	proxies     = 2
	clients     = 4
)

// DefaultUsers is the default of [Options.Users].
const DefaultUsers = 150

// Options configure [Run]. The zero value is the demo as users see it.
type Options struct {
	// Users is how many each of the three tenants has. The default is [DefaultUsers].
	Users int
	// Dwell is how many requests are served at each stage, at least. The default is 500.
	Dwell  int64
	Logger *slog.Logger
	// OnStart is told of the source once traffic runs, and OnStep of each step as it ends.
	OnStart func(Setting)
	OnStep  func(Step)

	// pause is each client's time between requests.
	pause time.Duration
	// tamper lets a test spoil the tables after a step.
	tamper func(Step, *bigtable.Client)
}

// Setting is what is being migrated.
type Setting struct {
	Tenants []string `json:"tenants"`
	Proxies int      `json:"proxies"`
	Before  Size     `json:"before"`
}

// Step is one thing that an operator would do.
type Step struct {
	// Command is the migratectl command that does the same.
	Command string `json:"command"`
	Outcome string `json:"outcome"`
	// Requests is how many the application had made by its end.
	Requests int64 `json:"requests"`
}

// Result holds the demo's measurements.
type Result struct {
	Setting
	Steps   []Step  `json:"steps"`
	Traffic Traffic `json:"traffic"`
	Shadow  Shadow  `json:"shadow"`
	// After counts all of the target, with the cells that the proxies keep for themselves.
	After   Size          `json:"after"`
	Elapsed time.Duration `json:"-"`
}

// Shadow is what the proxies found by reading both tables.
type Shadow struct {
	Compared   int64   `json:"compared"`
	Mismatched int64   `json:"mismatched"`
	Errors     int64   `json:"errors"`
	MatchRate  float64 `json:"match_rate,omitzero"`
}

// demo is one run.
type demo struct {
	Options
	data   Data
	server *emulator.Server
	direct *bigtable.Client
	cfg    config.Config
	driver *cutover.Driver
	score  scoreboard
	result Result
}

// Run migrates three tenants to the pack layout, with a rollback on the way. It fails if a step or
// a request does, or if any answer is wrong; the result then holds what was measured so far. It
// opens no socket and reads no file.
func Run(ctx context.Context, opts Options) (Result, error) {
	began := time.Now()
	d := &demo{Options: opts, data: Data{
		Seed: 1, Tenants: []string{"acme", "globex", "initech"}, Users: max(clients, cmp.Or(opts.Users, DefaultUsers)),
	}}
	d.Dwell = cmp.Or(d.Dwell, 500)
	s, err := stand.Start(ctx, emulator.Options{InMemory: true}, source, Families())
	if err != nil {
		return Result{}, err
	}
	d.server = s.Server
	d.direct = s.Client
	defer d.server.Close()
	if err := d.setUp(ctx, s); err != nil {
		return Result{}, fmt.Errorf("set up the demo: %w", err)
	}
	defer d.driver.Close()
	err = d.serve(ctx)
	traffic, flaw := d.score.read()
	d.result.Traffic = traffic
	d.result.Elapsed = time.Since(began)
	if ctx.Err() != nil {
		return d.result, ctx.Err()
	}
	return d.result, errors.Join(err, flaw)
}

// The endpoint is never dialled. It marks the tables as emulated, whatever the environment says.
var source = config.Table{Project: place, Instance: place, Table: sourceTable, Endpoint: "127.0.0.1:1"}

func (d *demo) configure() config.Config {
	cfg := config.Default()
	cfg.Name = "analytics"
	cfg.Key = SourceKey
	cfg.Layout = config.Layout{Kind: "pack", Key: PackedKey}
	cfg.Source = source
	cfg.Target = cfg.Source
	cfg.Target.Table = targetTable
	// The first sweep waits out a write timeout, so that is the one timing that costs time. It is
	// still long enough for a machine that is busy with other things.
	cfg.Timing.Poll = 50 * time.Millisecond
	cfg.Timing.WriteTimeout = 4 * time.Second
	cfg.Timing.Grace = 500 * time.Millisecond
	// An emulator's latency is the scheduler's, and says nothing about either table.
	cfg.Gates.Soak = 0
	cfg.Gates.FinalSoak = 0
	cfg.Gates.MaxLatencyRatio = 1e6
	cfg.Shadow.Sample = 1
	cfg.Logger = d.Logger
	return cfg
}

func (d *demo) setUp(ctx context.Context, s *stand.Stand) (err error) {
	if err := d.data.Fill(ctx, d.direct.Open(sourceTable)); err != nil {
		return err
	}
	d.result.Setting = Setting{Tenants: d.data.Tenants, Proxies: proxies}
	if d.result.Before, err = Measure(ctx, d.direct.Open(sourceTable)); err != nil {
		return err
	}
	if d.cfg, err = s.Connect(d.configure(), "").Resolved(); err != nil {
		return err
	}
	if _, err := cutover.Init(ctx, d.cfg); err != nil {
		return err
	}
	d.driver, err = cutover.Open(ctx, d.cfg)
	return err
}

// serve runs the application for as long as the migration takes, and then checks every row.
func (d *demo) serve(ctx context.Context) (err error) {
	var tables []bigtable.TableAPI
	for range proxies {
		proxy, openErr := dualwrite.Open(ctx, d.cfg)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, proxy.Close(ctx)) }()
		client, err := proxy.Client(ctx)
		if err != nil {
			return err
		}
		tables = append(tables, client.Open(sourceTable))
	}
	app := newClients(clients, d.data, tables, &d.score)
	stop, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, c := range app {
		running.Go(func() { c.run(ctx, stop, cmp.Or(d.pause, 4*time.Millisecond)) })
	}
	if d.OnStart != nil {
		d.OnStart(d.result.Setting)
	}
	err = d.migrate(ctx)
	cancel()
	running.Wait()
	if err != nil {
		return err
	}
	return d.readBack(ctx, app)
}

// readBack reads every user once more, with the source switched off, and measures the target.
func (d *demo) readBack(ctx context.Context, app []*client) (err error) {
	d.server.Inject(emulator.Fault{
		Match: emulator.Match{Table: sourceTable}, Err: status.Error(codes.FailedPrecondition, "the source is switched off"),
	})
	for _, c := range app {
		for _, acc := range c.accounts {
			c.readUser(ctx, acc)
		}
	}
	d.report("(source switched off)", "every row read back from the target")
	d.result.After, err = Measure(ctx, d.direct.Open(targetTable))
	return err
}

// dwell lets the application make some requests.
func (d *demo) dwell(ctx context.Context) error {
	for from := d.requests(); d.requests() < from+d.Dwell; {
		if err := bt.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) requests() int64 {
	traffic, _ := d.score.read()
	return traffic.Requests()
}

func (d *demo) report(command, outcome string) {
	step := Step{Command: command, Outcome: outcome, Requests: d.requests()}
	d.result.Steps = append(d.result.Steps, step)
	if d.OnStep != nil {
		d.OnStep(step)
	}
	if d.tamper != nil {
		d.tamper(step, d.direct)
	}
}

package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"cloud.google.com/go/bigtable"
	"github.com/cenkalti/backoff/v5"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/demo"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

var (
	copyLayout   = config.Layout{Kind: "copy", Key: demo.SourceKey}
	saltedLayout = config.Layout{Kind: "copy", Key: "{hash(user)%8}#" + demo.SourceKey}
	packLayout   = config.Layout{Kind: "pack", Key: demo.PackedKey}
)

// Values of setup.rows. The shapes pack each tenant's first hundred users.
const (
	renamedRows = `key: "` + demo.SourceKey + `"
rename: {families: {` + family + `: renamed}}`
	shapedRows = `shapes:
  - {key: "{tenant}#u0000{user}#{period}", layout: {kind: pack, key: "{tenant}#u0000{user}#"}}
  - {key: "` + demo.SourceKey + `"}`
)

// A tenant's first sweep waits for write_timeout and grace, which is 30 s by default. Neither has a
// part in a request that succeeds, so only the line about stage changes keeps the defaults.
const (
	shortWait     = "{write_timeout: 4s, grace: 100ms}"
	defaultTiming = "{}"
	hurriedTiming = "{poll: 20ms, lease: 10s, write_timeout: 2s, grace: 50ms}"
)

// setup describes a migration.
type setup struct {
	source  string
	tenants []string
	layout  config.Layout
	rows    string  // lines of the file that take the place of the demo's key and the layout
	timing  string  // shortWait if empty
	sample  float64 // of shadow reads, after a tenant's first thousand
}

// defaultSample is the product's own.
var defaultSample = config.Default().Shadow.Sample

// migration is a migration in a lab, whose tenants move together.
type migration struct {
	setup
	lab    *lab
	file   string
	cfg    config.Config
	target string
	driver *cutover.Driver
}

func loadConfig(file string) (config.Config, error) {
	cfg, err := config.Load(file)
	cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return cfg, err
}

// name returns a name that nothing else in the lab has.
func (l *lab) name(kind string) string {
	l.names++
	return fmt.Sprint(kind, l.names)
}

// configure writes a migration's file.
func (l *lab) configure(s setup) (_ *migration, err error) {
	if l.hurry {
		s.timing = hurriedTiming
	} else if s.timing == "" {
		s.timing = shortWait
	}
	name := l.name("m")
	m := &migration{setup: s, lab: l, file: filepath.Join(l.dir, name+".yaml"), target: name + "_target"}
	table := func(id string) string {
		return fmt.Sprintf("{project: %s, instance: %s, table: %s, endpoint: %q}", project, instance, id, l.addr)
	}
	rows := cmp.Or(s.rows,
		fmt.Sprintf("key: %q\nlayout: {kind: %s, key: %q}", demo.SourceKey, s.layout.Kind, s.layout.Key))
	yaml := fmt.Sprintf("name: %s\nsource: %s\ntarget: %s\n%s\ntiming: %s\n"+
		"gates: {soak: 0s, final_soak: 0s, max_latency_ratio: 1000}\nshadow: {sample: %v}\n",
		name, table(s.source), table(m.target), rows, s.timing, s.sample)
	if err := os.WriteFile(m.file, []byte(yaml), 0o600); err != nil {
		return nil, err
	}
	m.cfg, err = loadConfig(m.file)
	return m, err
}

// migrate starts a migration, with its tenants pending.
func (l *lab) migrate(ctx context.Context, s setup) (*migration, error) {
	m, err := l.configure(s)
	if err != nil {
		return nil, err
	}
	if _, err := cutover.Init(ctx, m.cfg); err != nil {
		return nil, err
	}
	m.driver, err = cutover.Open(ctx, m.cfg)
	if err == nil {
		l.closers = append(l.closers, m.driver.Close)
	}
	return m, err
}

// tables returns the source and the target.
func (m *migration) tables() []string { return []string{m.source, m.target} }

// embed starts a proxy in this process, and returns the source through it.
func (m *migration) embed(ctx context.Context) (*bigtable.Table, error) {
	proxy, err := dualwrite.Open(ctx, m.cfg)
	if err != nil {
		return nil, err
	}
	m.lab.closers = append(m.lab.closers, func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		return proxy.Close(ctx)
	})
	client, err := proxy.Client(ctx)
	if err != nil {
		return nil, err
	}
	return client.Open(m.source), nil
}

// sidecar starts a proxy in another process, and returns the source through it.
func (m *migration) sidecar(ctx context.Context) (*bigtable.Table, error) {
	child, err := m.lab.spawn(ctx)
	if err != nil {
		return nil, err
	}
	var addr string
	if err := child.Call("Child.StartSidecar", m.file, &addr); err != nil {
		return nil, err
	}
	client, err := m.lab.connect(ctx, addr)
	if err != nil {
		return nil, err
	}
	return client.Open(m.source), nil
}

func (m *migration) state(ctx context.Context) (*log.State, error) {
	c, err := control.Open(ctx, m.cfg)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.State(ctx)
}

// prepare runs the job that the gates into stage ask for, if it has not been run.
func (m *migration) prepare(ctx context.Context, stage tenants.Stage) error {
	state, err := m.state(ctx)
	if err != nil {
		return err
	}
	switch standing := state.Of(m.tenants[0]); {
	case stage == tenants.Verify && !standing.Backfilled:
		_, err = backfill.Run(ctx, m.cfg, backfill.Options{Tenants: m.tenants})
	case stage == tenants.SwitchRead && !standing.Swept, stage == tenants.StopWrite && !standing.SweptAtSwitch:
		_, err = verify.Sweep(ctx, m.cfg, verify.Options{Tenants: m.tenants})
	}
	return err
}

func (m *migration) move(to tenants.Stage) cutover.Move {
	return cutover.Move{Tenants: m.tenants, To: to, Confirm: m.cfg.Name}
}

// reach takes the tenants up to a stage through the gates. Switch-read needs a proxy.
func (m *migration) reach(ctx context.Context, to tenants.Stage) error {
	state, err := m.state(ctx)
	for _, stage := range tenants.Stages() {
		if err != nil || stage.Rung() > to.Rung() {
			break
		}
		if stage.Rung() <= state.Rung(m.tenants[0]) {
			continue
		}
		err = m.prepare(ctx, stage)
		if err == nil {
			_, err = m.driver.Advance(ctx, m.move(stage))
		}
	}
	return err
}

// checkCopied fails unless the target soon holds what the source holds. Syncs may still be on their way.
func (m *migration) checkCopied(ctx context.Context) error {
	_, err := backoff.Retry(ctx, func() (any, error) {
		return nil, m.lab.checkSame(ctx, m.source, m.target, m.layout)
	}, backoff.WithMaxTries(5))
	return err
}

// checkSame fails unless target holds what source holds, in layout.
func (l *lab) checkSame(ctx context.Context, source, target string, layout config.Layout) error {
	want, err := digestOf(ctx, l.client.Open(source), copyLayout)
	if err != nil {
		return err
	}
	return l.checkHolds(ctx, target, layout, want)
}

func (l *lab) checkHolds(ctx context.Context, target string, layout config.Layout, want digest) error {
	have, err := digestOf(ctx, l.client.Open(target), layout)
	if err == nil && (want != have || want.cells == 0) {
		return fmt.Errorf("%s does not hold what its source holds: %+v against %+v", target, have, want)
	}
	return err
}

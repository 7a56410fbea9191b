// Package layouttest tests a layout, and the application that will use it, on sample rows.
//
// [Fixture.Check] checks the layout itself. [Fixture.Run] runs a test of yours at each stage of a
// migration on the emulator. Neither contacts anything, whatever tables the configuration names.
package layouttest

import (
	"cmp"
	"context"
	"slices"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/stand"
	"github.com/btmigrate/btmigrate/row"
)

// Fixture is a migration and a sample of its source table.
type Fixture struct {
	// Config is the real one from [config.Load], or a literal with just Key and Layout. The source is
	// then the table "source". Its gates are ignored.
	Config config.Config
	// Families are those of the source.
	Families map[string]bigtable.Family
	// Rows are in the source from the start. They and their cells may be in any order. The odder they
	// are, the more a test shows: empty values, several versions, keys that differ in their last byte.
	Rows []row.Row
	// Ranges are the application's range reads, which [Fixture.Check] requires the layout to serve.
	Ranges []row.Range
}

// sandbox is a fixture's source table, still empty, on an emulator of its own.
type sandbox struct {
	server *emulator.Server
	cfg    config.Config
	schema row.Schema
	rows   []row.Row // copies, with their cells in order
}

// open returns a sandbox whose server the caller must close.
func (f Fixture) open(ctx context.Context) (_ *sandbox, err error) {
	cfg := named(f.Config)
	st, err := stand.Start(ctx, emulator.Options{InMemory: true}, cfg.Source, f.Families)
	if err != nil {
		return nil, err
	}
	s := &sandbox{server: st.Server}
	s.cfg, err = st.Connect(cfg, "").Resolved()
	if err == nil {
		s.cfg.Gates = config.Gates{MinMatchRate: 1, MaxLatencyRatio: s.cfg.Gates.MaxLatencyRatio}
		s.schema, err = s.readSchema(ctx)
	}
	if err != nil {
		s.server.Close()
		return nil, err
	}
	for _, r := range f.Rows {
		r = r.Clone()
		row.Sort(r.Cells)
		s.rows = append(s.rows, r)
	}
	slices.SortFunc(s.rows, func(a, b row.Row) int { return cmp.Compare(a.Key, b.Key) })
	return s, nil
}

// named names what has no name in cfg.
func named(cfg config.Config) config.Config {
	const name = "test"
	cfg.Name = cmp.Or(cfg.Name, name)
	cfg.Finished = false
	for id, t := range map[string]*config.Table{"source": &cfg.Source, "target": &cfg.Target} {
		t.Project = cmp.Or(t.Project, name)
		t.Instance = cmp.Or(t.Instance, name)
		t.Table = cmp.Or(t.Table, id)
	}
	return cfg
}

func (s *sandbox) readSchema(ctx context.Context) (row.Schema, error) {
	admin, err := bt.OpenAdmin(ctx, s.cfg, s.cfg.Source)
	if err != nil {
		return row.Schema{}, err
	}
	defer admin.Close()
	return admin.Schema(ctx)
}

// Package layouttest tests a layout, and the application that will use it, on sample rows.
//
// [Fixture.Check] checks the layout itself. [Fixture.Run] runs a test of yours at each stage of a
// migration on the emulator. Neither contacts anything, whatever tables the configuration names.
package layouttest

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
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

// site is a fixture's source table, still empty, on an emulator of its own.
type site struct {
	server *emulator.Server
	cfg    config.Config
	schema row.Schema
	rows   []row.Row // copies, with their cells in order
}

// open returns a site whose server the caller must close.
func (f Fixture) open(ctx context.Context) (_ *site, err error) {
	s := &site{}
	if s.server, err = emulator.Start(emulator.Options{InMemory: true}); err != nil {
		return nil, err
	}
	s.cfg, err = confine(f.Config, s.server).Resolved()
	if err == nil {
		s.cfg.Gates = config.Gates{MinMatchRate: 1, MaxLatencyRatio: s.cfg.Gates.MaxLatencyRatio}
		s.schema, err = s.createSource(ctx, f.Families)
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

// confine sends every table of cfg to server, and names what has no name.
func confine(cfg config.Config, server *emulator.Server) config.Config {
	const name = "test"
	cfg.Name = cmp.Or(cfg.Name, name)
	cfg.Finished = false
	for id, t := range map[string]*config.Table{"source": &cfg.Source, "target": &cfg.Target} {
		t.Project = cmp.Or(t.Project, name)
		t.Instance = cmp.Or(t.Instance, name)
		t.Table = cmp.Or(t.Table, id)
	}
	cfg.Dial = func(context.Context, config.Table) (grpc.ClientConnInterface, error) { return server.Conn(""), nil }
	return cfg
}

func (s *site) createSource(ctx context.Context, families map[string]bigtable.Family) (row.Schema, error) {
	source := s.cfg.Source
	client, err := s.server.AdminClient(ctx, source.Project, source.Instance)
	if err != nil {
		return row.Schema{}, err
	}
	defer client.Close()
	if err := client.CreateTableFromConf(ctx, &bigtable.TableConf{TableID: source.Table, ColumnFamilies: families}); err != nil {
		return row.Schema{}, fmt.Errorf("create the source: %w", err)
	}
	admin, err := bt.OpenAdmin(ctx, s.cfg, source)
	if err != nil {
		return row.Schema{}, err
	}
	defer admin.Close()
	return admin.Schema(ctx)
}

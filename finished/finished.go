// Package finished looks after the table of a migration that has ended: it shows and changes its families, and
// says how it is doing. It takes a translator's configuration, with Finished set, and needs neither the source nor
// the control table.
//
// Where cells are stored unchanged, a change of families is Bigtable's own. Under any other layout translators apply
// the families and their rules, so a change is written beside the table's marker, in steps that they follow. Each
// step is recorded before it is taken, so a change can be killed and run again.
package finished

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
)

// Table is the target of a finished migration. It is safe for concurrent use. An error that a rule caused is a
// [*tenants.Refusal]; one that the request or the configuration caused wraps [config.ErrInvalid].
type Table struct {
	cfg   config.Config
	m     *protocol.Migration
	admin *bt.TableAdmin
}

// Open fails unless cfg describes the table. The caller must close it.
func Open(ctx context.Context, cfg config.Config) (*Table, error) {
	t, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if _, err := t.read(ctx); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func dial(ctx context.Context, cfg config.Config) (*Table, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return nil, err
	}
	if !cfg.Finished {
		return nil, fmt.Errorf("%w: this needs `finished: true`, which is for after `%s`; "+
			"until then, change the source's families and run `%s`",
			config.ErrInvalid, suggest.Finish.Line(cfg), suggest.Init.Line(cfg))
	}
	m, err := protocol.Open(ctx, cfg, tables.Serving)
	if err != nil {
		return nil, err
	}
	admin, err := bt.OpenAdmin(ctx, cfg, cfg.Target)
	if err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	return &Table{cfg: cfg, m: m, admin: admin}, nil
}

// Close hangs up.
func (t *Table) Close() error { return errors.Join(t.m.Close(context.Background()), t.admin.Close()) }

// Config returns the resolved configuration.
func (t *Table) Config() config.Config { return t.cfg }

func (t *Table) native() bool { return t.m.Mapper.Layout.Native() }

// reading is one look at the marker's row.
type reading struct {
	definition *marks.Definition // nil for a copy without a marker
	state      *log.State
}

func (r reading) revision() marks.Revision {
	if r.definition == nil {
		return marks.Revision{}
	}
	return r.definition.Revision
}

func (t *Table) read(ctx context.Context) (reading, error) {
	definition, state, err := t.m.LoadFinished(ctx)
	if err != nil {
		return reading{}, err
	}
	return reading{definition: definition, state: state}, t.m.Mapper.Follow(state)
}

func (t *Table) revise(ctx context.Context, edit func(*marks.Revision) (bool, error)) (*marks.Definition, error) {
	return marks.Revise(ctx, t.m.Tables.Target, t.cfg.Timing.WriteTimeout, edit)
}

// Schema is a finished table's families, as the application sees them.
type Schema struct {
	// Families is sorted by name. It leaves out the excluded ones.
	Families []row.Family
	// Changing describes a change that is under way or was interrupted, and is otherwise empty.
	Changing string
}

// Schema returns the table's families and their rules.
func (t *Table) Schema(ctx context.Context) (Schema, error) {
	r, err := t.read(ctx)
	if err != nil {
		return Schema{}, err
	}
	schema, err := t.families(ctx, r)
	found := Schema{Families: t.m.Mapper.Rules.Schema(schema).Families}
	if change := r.revision().Change; change != nil {
		found.Changing = change.What
	}
	return found, err
}

// families returns the families that are in force.
func (t *Table) families(ctx context.Context, r reading) (row.Schema, error) {
	if !t.native() {
		return r.state.Schema, nil
	}
	return t.stored(ctx)
}

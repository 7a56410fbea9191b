package finished

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/setup"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
)

func check(name string, result status.Outcome, format string, args ...any) status.Check {
	return status.Check{Name: name, Status: result, Detail: fmt.Sprintf(format, args...)}
}

// Doctor checks a translator's configuration against the table, and the table against what it says of itself. It
// changes nothing.
func Doctor(ctx context.Context, cfg config.Config) ([]status.Check, error) {
	t, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	r, err := t.read(ctx)
	if err != nil {
		return []status.Check{check("marker", status.CheckFailed, "%v", err)}, ctx.Err()
	}
	checks := append(t.examine(ctx, r), t.checkRows(ctx))
	if !t.native() {
		manager := setup.NewManager(t.cfg, t.m)
		defer manager.Close()
		checks = append(checks, manager.CheckTargetProfile(ctx))
	}
	return checks, ctx.Err()
}

// examine runs the checks that read no rows.
func (t *Table) examine(ctx context.Context, r reading) []status.Check {
	return []status.Check{t.checkMarker(r), t.checkFamilies(ctx, r), t.checkTranslators(r)}
}

func (t *Table) checkMarker(r reading) status.Check {
	const name = "marker"
	switch {
	case r.definition != nil:
		return check(name, status.CheckOK, "the file has the table's layout and exclusions; "+
			"translators need family %s, which says so, and it must stay", meta.Family)
	case t.m.Mapper.Layout.Identity():
		return check(name, status.CheckOK, "the table is a plain one, and needs none")
	}
	return check(name, status.CheckWarning, "the table does not say how its keys are laid out, "+
		"so a further migration would take them for the application's: run `%s`", suggest.Init.Line(t.cfg))
}

func (t *Table) checkFamilies(ctx context.Context, r reading) status.Check {
	const name = "families"
	if names := t.m.Mapper.Names; names != nil {
		return check(name, status.CheckOK, "cells are stored unchanged, with %v", names)
	}
	if t.native() {
		return check(name, status.CheckOK, "cells are stored unchanged, so the table's families are the application's")
	}
	if change := r.revision().Change; change != nil {
		return check(name, status.CheckWarning, "a change is under way; if it was interrupted, run `%s` again",
			suggest.Schema.Line(t.cfg, change.What))
	}
	drift, err := t.drift(ctx, r.state.Schema)
	switch {
	case err != nil:
		return check(name, status.CheckFailed, "%v", err)
	case len(drift.short) > 0:
		return check(name, status.CheckFailed, "the table %s: run `%s`", inWords(drift.short), suggest.Init.Line(t.cfg))
	case len(drift.excess) > 0 || len(drift.foreign) > 0:
		return check(name, status.CheckWarning, "%s", t.ignored(drift))
	}
	return check(name, status.CheckOK, "the table has the families and rules that its layout needs")
}

// ignored describes changes to Bigtable's families of which translators take no notice.
func (t *Table) ignored(d drift) string {
	var found []string
	if len(d.excess) > 0 {
		found = append(found, inWords(d.excess))
	}
	if len(d.foreign) > 0 {
		found = append(found, "has family "+text.Some(d.foreign)+", which the layout does not use")
	}
	return fmt.Sprintf("the table %s; translators follow only changes that are made with `%s`",
		strings.Join(found, ", and "), suggest.Schema.Line(t.cfg))
}

func inWords(ops []operation) string {
	whats := make([]string, len(ops))
	for i, op := range ops {
		whats[i] = op.what
	}
	return strings.Join(whats, ", and ")
}

func (t *Table) checkTranslators(r reading) status.Check {
	const name = "translators"
	revision := r.revision()
	switch successor := revision.Successor; {
	case successor != nil && successor.Retired:
		return check(name, status.CheckFailed, "migration %q has taken the table over, so translators with this "+
			"file refuse requests: give them that migration's", successor.Name)
	case successor != nil:
		return check(name, status.CheckWarning, "migration %q has the table as its source: "+
			"give every translator its file before a tenant enters verify", successor.Name)
	case revision.Earlier && !t.native():
		return check(name, status.CheckWarning, "an earlier release finished the table, and its translators follow no "+
			"change of families: upgrade them all before `%s` makes one", suggest.Schema.Line(t.cfg))
	}
	return check(name, status.CheckOK, "no other migration has the table")
}

// checkRows reads rows from all over the table as a translator would.
func (t *Table) checkRows(ctx context.Context) status.Check {
	const name = "rows"
	keys, err := t.m.Tables.SampleKeys(ctx, t.m.Tables.Target, []row.Range{{}}, tables.FirstDataCell, tables.EveryKey)
	if err != nil {
		return check(name, status.CheckWarning, "cannot sample the table: %v", err)
	}
	var read int
	var broken error
	err = reader.Each(t.m.Reader.Scan(ctx, bt.Points(keys), t.m.Tables.Patient()), func(e *reader.Entry) error {
		read++
		broken = e.Err
		return broken
	})
	switch {
	case broken != nil:
		return check(name, status.CheckFailed, "%s", bt.Message(broken))
	case err != nil && !errors.Is(err, bt.ErrStop):
		return check(name, status.CheckWarning, "some rows could not be read: %v", err)
	}
	return check(name, status.CheckOK, "%s can be read through the layout", text.Count(read, "sampled row"))
}

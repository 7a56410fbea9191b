package probe

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

// The one probe that needs a table of its own, and what that adds to the id of the site's.
const (
	microsProbe  = "microseconds"
	microsSuffix = "_micros"
)

// microseconds only warns of an instance that has no such tables, as no source can then be one.
func microseconds(t *trial) {
	place := t.scratch.Place
	place.Table += microsSuffix
	schema, err := t.createMicrosTable(place)
	refused := slices.Contains([]codes.Code{codes.InvalidArgument, codes.Unimplemented}, status.Code(err))
	if refused || (err == nil && !schema.Micros) {
		t.warnf("the instance has no tables of microsecond timestamps, so they were not tried")
		return
	}
	t.must("creating a table of microsecond timestamps", err)
	table := bt.NewTable(t.conn, place.Name(), place.AppProfile)
	t.must("a write", table.Mutate(t.ctx, "row", set("c", 1001, "x"), set("c", 1002, "x")))
	r, err := table.Row(t.ctx, "row", nil)
	t.must("a read", err)
	if got, want := show(r.Cells), []string{"d:c@1002=x", "d:c@1001=x"}; !slices.Equal(got, want) {
		t.failf("%q came back as %q", want, got)
	}
}

// createMicrosTable returns the schema that the table got.
func (t *trial) createMicrosTable(place config.Table) (row.Schema, error) {
	ctx, cancel := scratch.Outlast(t.ctx)
	defer cancel()
	table, err := scratch.Open(ctx, t.cfg, place)
	if err != nil {
		return row.Schema{}, err
	}
	defer table.Close()
	schema := row.Schema{Micros: true, Families: []row.Family{{Name: dataFamily}}}
	if err := table.Admin.Create(ctx, schema, nil); err != nil {
		return row.Schema{}, err
	}
	return table.Admin.Schema(ctx)
}

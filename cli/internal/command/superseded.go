package command

import (
	"context"
	"io"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cli/internal/terminal"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

// These are the old names of what has moved to other packages. Delete each with its last use.

type jsonName = output.Name

var (
	jsonNames  = output.Names
	safeText   = output.Escape
	oneLine    = output.OneLine
	isTerminal = terminal.Is
	safeJSON   = output.JSON
)

func counted[N int | int64](n N, noun string) string { return text.Count(n, noun) }

type filtered struct {
	w    io.Writer
	wrap func(io.Writer) io.Writer
}

func (f filtered) Write(p []byte) (int, error) { return f.wrap(f.w).Write(p) }

type table struct{ *output.Table }

func newTable(w io.Writer, header ...any) *table { return &table{output.NewTable(w, header...)} }
func (t *table) row(cells ...any)                { t.Row(cells...) }
func (t *table) flush()                          { t.Flush() }

type selectOptions struct{ Optional, IncludeParked bool }

func (s *selection) resolveAndWarn(
	ctx context.Context, d *cutover.Driver, args []string, opts selectOptions,
) (selected, error) {
	if opts.Optional {
		return s.pickAndWarn(ctx, d, args, catalog.ForStatus)
	}
	return s.pickAndWarn(ctx, d, args, catalog.ForAdvance)
}

func (s *selection) resolveForReset(ctx context.Context, d *cutover.Driver, args []string) (selected, error) {
	return s.pick(ctx, d.Config(), args, catalog.ForReset)
}

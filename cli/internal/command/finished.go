package command

import (
	"context"
	"fmt"
	"io"
	"path"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/status"
)

// isFinished reports whether the file says `finished: true`. One that cannot be loaded is left to the caller.
func (a *app) isFinished() bool {
	cfg, err := a.config()
	return err == nil && cfg.Finished
}

// finishedTable opens the table of a file with `finished: true`. It is closed when the command ends.
func (a *app) finishedTable(ctx context.Context) (*finished.Table, error) {
	cfg, err := a.reachableConfig(ctx)
	if err != nil {
		return nil, err
	}
	table, err := finished.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	a.onExit(func() { _ = table.Close() }) // hanging up cannot change the result
	return table, nil
}

// inspect reads a row, of a migration or of a finished table.
func (a *app) inspect(ctx context.Context, key string) (*status.Inspection, error) {
	if a.isFinished() {
		table, err := a.finishedTable(ctx)
		if err != nil {
			return nil, err
		}
		return table.Inspect(ctx, key)
	}
	driver, err := a.driver(ctx)
	if err != nil {
		return nil, err
	}
	return driver.Inspect(ctx, key)
}

// readFinished is [statusQuery.read] for a finished table, which has no list of tenants to select from.
func (q *statusQuery) readFinished(ctx context.Context) (_ *status.Migration, err error) {
	if s := q.selection; len(s.stages)+len(s.except) > 0 || s.percent != 0 {
		return nil, usagef("a finished table keeps no list of tenants to select from: name them")
	}
	if q.table == nil {
		if q.table, err = q.a.finishedTable(ctx); err != nil {
			return nil, err
		}
		q.picked = &selected{}
	}
	return q.table.Status(ctx, q.args...)
}

func (v statusView) renderFinished(w io.Writer) {
	fmt.Fprintf(w, "%s: %s -> %s (%s), finished, %s\n\n",
		v.Migration, path.Base(v.Source), path.Base(v.Target), v.Layout, phrase.Time(v.Time))
	for _, warning := range v.Warnings {
		fmt.Fprintf(w, "%s%s\n\n", troubleMark, output.OneLine(warning))
	}
	t := output.NewTable(w, "TENANT", "STAGE")
	for _, tenant := range v.Tenants {
		if tenant.Skipped {
			t.Row(text.Show(tenant.ID), "skipped: translators refuse it")
		} else {
			t.Row(text.Show(tenant.ID), tenant.Stage)
		}
	}
	t.Flush()
}

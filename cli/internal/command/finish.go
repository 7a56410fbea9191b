package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/verify"
)

func finishCommand(a *app) *cobra.Command {
	var opts cutover.FinishOptions
	var sel *selection
	cmd := &cobra.Command{
		Use:   "finish [TENANT...]",
		Short: "End the migration, or that of some tenants",
		Long: `End a migration in which every tenant, and '*' for all others, is at stop-write or skipped.

It reads the whole source to check that nothing would be lost with it. Rows that fit no tenant, or
that were changed behind the proxy, are listed and make it exit 4. Otherwise the target takes over
for good, and the command says how to leave the proxy. It also lists the skipped tenants and excluded
data that stay behind. It is safe to repeat, and deletes nothing from the source.

With tenants or selectors it does the same for those alone, which must be at stop-write. Their writes
are then cheaper, and still go through the proxy. The last finish does not read their rows again.`,
		Example: `  migratectl finish --dry-run
  migratectl finish acme
  migratectl finish --stage stop-write
  migratectl finish
  migratectl finish --accept-changes --reason "only scratch rows are left"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if sel.asked(args) {
				return a.runFinishTenants(cmd.Context(), sel, args, opts)
			}
			return a.runFinish(cmd.Context(), opts)
		},
	}
	sel = a.addSelection(cmd)
	cmd.Flags().BoolVar(&opts.AcceptChanges, "accept-changes", false,
		"go on and leave the listed rows behind in the source; needs --reason")
	cmd.Flags().IntVar(&opts.Workers, "workers", job.DefaultWorkers, "check `N` shards at once")
	cmd.Flags().Var((*rateFlag)(&opts.Rate), "rate", "read at most "+rateUsage)
	addReason(cmd, &opts.Reason)
	addDryRun(cmd, &opts.DryRun)
	a.addTimeout(cmd)
	return cmd
}

func (a *app) showAudit(opts *cutover.FinishOptions) *progressBar {
	bar := newProgressBar(a, jobs.Audit)
	a.log = bar.logger(a.log)
	opts.OnProgress = bar.show
	return bar
}

func (a *app) runFinish(ctx context.Context, opts cutover.FinishOptions) error {
	bar := a.showAudit(&opts)
	d, err := a.steppingDriver(ctx)
	if err != nil {
		return err
	}
	finished, err := d.Finish(ctx, opts)
	bar.close()
	if err != nil && (!errors.Is(err, verify.ErrDifferences) || finished.Audit.Clean()) {
		return err
	}
	res := newFinishResult(finished, opts.DryRun)
	res.Finished = err == nil && !opts.DryRun
	if res.Finished {
		res.Next = wayOut(*a.loaded, finished)
	}
	return a.conclude(err, res, func(w io.Writer) { res.render(w, err == nil) })
}

type finishResult struct {
	DryRun   bool `json:"dry_run"`
	Finished bool `json:"finished"`
	// Direct means that applications can use the target with no proxy.
	Direct bool `json:"direct"`
	auditResult
	// Skipped and Excluded are left behind in the source on purpose.
	Skipped  []output.Name `json:"skipped"`
	Excluded []string      `json:"excluded"`
	Next     string        `json:"next,omitempty"`
}

type auditResult struct {
	RowsChecked int64 `json:"rows_checked"`
	Unaccounted int64 `json:"unaccounted"`
	Changed     int64 `json:"changed"`
	// Rows lists up to 1,000 of each.
	Rows []leftRow `json:"rows"`
}

type leftRow struct {
	Key    output.Name `json:"key"`
	Reason string      `json:"reason"`
}

func newFinishResult(f cutover.Finished, dryRun bool) finishResult {
	return finishResult{
		DryRun: dryRun, Direct: f.Direct, auditResult: newAuditResult(f.Audit),
		Skipped: output.Names(f.Skipped), Excluded: excludedWords(f.Excluded),
	}
}

func newAuditResult(audit verify.AuditResult) auditResult {
	res := auditResult{RowsChecked: audit.Rows, Unaccounted: audit.Unfit, Changed: audit.Differences(), Rows: []leftRow{}}
	for _, finding := range append(audit.Changed, audit.Unaccounted...) {
		res.Rows = append(res.Rows, leftRow{Key: output.Name(finding.Key), Reason: finding.Reason})
	}
	return res
}

func excludedWords(e config.Exclude) []string {
	words := []string{}
	for _, family := range e.Families {
		words = append(words, "family "+text.Show(family))
	}
	for _, column := range e.Columns {
		words = append(words, "column "+text.Show(column))
	}
	for _, key := range e.Keys {
		words = append(words, "rows like "+text.Show(key))
	}
	if !e.Before.IsZero() {
		words = append(words, "cells from before "+e.Before.UTC().Format(time.RFC3339))
	}
	return words
}

func (r auditResult) render(w io.Writer) {
	if r.RowsChecked > 0 || len(r.Rows) > 0 {
		fmt.Fprintf(w, "Checked %s. Fitting no tenant: %d. Changed behind the proxy: %d.\n",
			text.Count(r.RowsChecked, "row"), r.Unaccounted, r.Changed)
	}
	const most = 20
	t := output.NewTable(w)
	for _, row := range r.Rows[:min(len(r.Rows), most)] {
		t.Row("  "+text.Show(string(row.Key)), row.Reason)
	}
	t.Flush()
	if len(r.Rows) > most {
		fmt.Fprintln(w, "  and more, which --json lists")
	}
}

func (r finishResult) render(w io.Writer, passed bool) {
	r.auditResult.render(w)
	if len(r.Skipped)+len(r.Excluded) > 0 {
		fmt.Fprintln(w, "Left behind in the source:")
	}
	for _, name := range r.Skipped {
		fmt.Fprintf(w, "  skipped tenant %s\n", text.Show(string(name)))
	}
	for _, what := range r.Excluded {
		fmt.Fprintf(w, "  excluded %s\n", what)
	}
	if r.Finished {
		fmt.Fprintf(w,
			"The migration is finished. The source is no longer used, and nothing was deleted from it.\nNext: %s\n", r.Next)
	} else if passed {
		fmt.Fprintln(w, "Would finish the migration.")
	}
}

// wayOut says how applications leave the migration behind.
func wayOut(cfg config.Config, f cutover.Finished) string {
	if f.Direct {
		return fmt.Sprintf("point each application straight at %s, and remove its proxy. "+
			"Keep the control and journal tables until the last proxy has gone.", cfg.Target.Name())
	}
	why := "the target has another layout"
	if mapping, err := cfg.Mapping(); err == nil && mapping.Identity() {
		why = "only a proxy refuses the skipped tenants"
		if names := cfg.Rename.Map(); names != nil && len(f.Skipped) == 0 {
			why = fmt.Sprintf("the target stores %v, and only an application that says so can go straight to it", names)
		}
	}
	return why + ", so keep the proxy as a translator: add `finished: true` to the configuration " +
		"and restart each proxy. They then need neither the source nor the control and journal tables."
}

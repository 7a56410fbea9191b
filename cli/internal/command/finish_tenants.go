package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/verify"
)

// asked reports whether the command line has names or a selector, even one that picks nothing.
func (s *selection) asked(args []string) bool {
	selectors := []string{"all", s.stageFlag, "percent", "except", "tenants-file", "tenants-column"}
	return len(args) > 0 || slices.ContainsFunc(selectors, s.cmd.Flags().Changed)
}

func (a *app) runFinishTenants(ctx context.Context, sel *selection, args []string, opts cutover.FinishOptions) error {
	bar := a.showAudit(&opts)
	defer bar.close()
	d, err := a.steppingDriver(ctx)
	if err != nil {
		return err
	}
	picked, err := sel.pickAndWarn(ctx, d, args, catalog.ForAdvance)
	if err != nil {
		return err
	}
	var finished cutover.FinishedTenants
	if len(picked.Names) > 0 {
		finished, err = d.FinishTenants(ctx, picked.Names, opts)
	}
	bar.close()
	listsRows := errors.Is(err, verify.ErrDifferences) && !finished.Audit.Clean()
	if err != nil && !listsRows && len(finished.Tenants) == 0 {
		return err
	}
	res := finishTenantsResult{
		DryRun: opts.DryRun, auditResult: newAuditResult(finished.Audit), Tenants: output.Names(finished.Tenants),
		Unchanged: output.Names(finished.Already), WithStrays: output.Names(finished.WithStrays),
	}
	return a.conclude(err, res, func(w io.Writer) {
		if len(picked.Names) == 0 {
			fmt.Fprintln(w, noneSelected)
		}
		res.render(w)
		renderFinishedTenants(w, finished, opts.DryRun)
	})
}

type finishTenantsResult struct {
	DryRun bool `json:"dry_run"`
	auditResult
	// Tenants have finished now, and Unchanged had before.
	Tenants    []output.Name `json:"tenants"`
	Unchanged  []output.Name `json:"unchanged"`
	WithStrays []output.Name `json:"with_strays"`
}

func renderFinishedTenants(w io.Writer, f cutover.FinishedTenants, dryRun bool) {
	line := func(names []string, what string) {
		if len(names) > 0 {
			fmt.Fprintf(w, "%s: %s\n", text.Some(names), what)
		}
	}
	if dryRun {
		line(f.Tenants, "would be finished")
	} else {
		line(f.Tenants, "finished; keep the proxy until the whole migration is")
	}
	line(f.WithStrays, "scans still read the source, for the rows that fit no tenant")
	line(f.Already, "already finished")
}

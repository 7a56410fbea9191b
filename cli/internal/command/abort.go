package command

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

type abortResult struct {
	DryRun   bool     `json:"dry_run"`
	Actions  []string `json:"actions"`
	Kept     []string `json:"kept"`
	Members  []string `json:"members"`
	Complete bool     `json:"complete"`
}

func abortCommand(a *app) *cobra.Command {
	var opts cutover.AbortOptions
	cmd := &cobra.Command{
		Use:   "abort",
		Short: "End the migration, and remove what init made",
		Long: `Roll every tenant back, and remove the target, the journal and the claim on the source. It
exits 0 when the application depends only on the source; proxies then pass its requests through.
Run it again once they have gone, to remove the control table. Until then, init begins again.

It never touches the source, and of a table that init did not create it removes only the migration's
cells. It is refused once any tenant has begun stop-write, and needs the migration's name, typed or
given with --confirm.`,
		Example: "  migratectl abort --dry-run\n  migratectl abort --confirm users",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.brakeConfig()
			if err != nil {
				return err
			}
			if err := process.ReachEmulator(cmd.Context(), cfg); err != nil {
				return err
			}
			var done cutover.AbortResult
			err = a.confirming(cmd.Context(), &opts.Confirm, "", func() (err error) {
				done, err = cutover.Abort(cmd.Context(), cfg, opts)
				return err
			})
			if err != nil && len(done.Actions) == 0 {
				return err
			}
			res := abortResult{
				DryRun: opts.DryRun, Actions: append([]string{}, done.Actions...), Kept: append([]string{}, done.Kept...),
				Members: append([]string{}, done.Members...), Complete: done.Complete,
			}
			return a.conclude(err, res, func(w io.Writer) {
				res.renderActions(w)
				if err == nil {
					res.renderOutcome(w, cfg)
				}
			})
		},
	}
	cmd.Flags().StringVar(&opts.Reason, "reason", "", "`TEXT` to record in the log")
	addConfirm(cmd, &opts.Confirm)
	addDryRun(cmd, &opts.DryRun)
	a.addTimeout(cmd)
	return cmd
}

func (r abortResult) renderActions(w io.Writer) {
	list := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintln(w, title)
		}
		for _, line := range lines {
			fmt.Fprintln(w, " ", output.OneLine(line))
		}
	}
	if r.DryRun {
		list("Would:", r.Actions)
		list("Would keep:", r.Kept)
		return
	}
	list("Done:", r.Actions)
	list("Kept:", r.Kept)
}

func (r abortResult) renderOutcome(w io.Writer, cfg config.Config) {
	again := suggest.Abort.Line(cfg, "--confirm "+text.Arg(cfg.Name))
	switch {
	case r.Complete && len(r.Actions) == 0:
		fmt.Fprintf(w, "Nothing of migration %s is left to remove.\n", text.Show(cfg.Name))
	case r.DryRun && len(r.Actions) > 0:
	case r.Complete:
		fmt.Fprintf(w, "Migration %s is removed.\n", text.Show(cfg.Name))
	case len(r.Members) > 0:
		fmt.Fprintf(w, "The application depends only on the source. The control table stays for these proxies: %s\n",
			text.Some(r.Members))
		fmt.Fprintln(w, "Next: remove them, then", again)
	default:
		fmt.Fprintln(w, "The application depends only on the source. The control table stays, so that proxies can start.")
		fmt.Fprintln(w, "Next: once none is deployed,", again)
	}
}

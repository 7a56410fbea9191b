package command

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func setupCommands(a *app) []*cobra.Command {
	return []*cobra.Command{
		demoCommand(a), selftestCommand(a), emulatorCommand(a), initCommand(a), doctorCommand(a), proxyCommand(a),
		abortCommand(a),
	}
}

type initResult struct {
	DryRun  bool     `json:"dry_run"`
	Actions []string `json:"actions"`
}

func initCommand(a *app) *cobra.Command {
	var opts cutover.InitOptions
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create the control, journal and target tables",
		Long: `Create the control and journal tables, the target table and its families, and start the
migration's log. No tenant moves.

It is safe to repeat. Run it again when the source's families or a layout's version have changed,
after upgrading every proxy, and to rebuild a control table that was lost or restored from a backup.
While no tenant is past replicate it also takes on another key, layout, exclusion or target, which
clears the target and voids every backfill; --dry-run says what would go. That, and any change that
removes data once a tenant is past switch-read, needs the migration's name, typed or given with
--confirm.`,
		Example: "  migratectl init --dry-run\n  migratectl init -f users.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.reachableConfig(cmd.Context())
			if err != nil {
				return err
			}
			res := initResult{DryRun: opts.DryRun, Actions: []string{}}
			err = a.confirming(cmd.Context(), &opts.Confirm, "", func() error {
				actions, err := cutover.InitWith(cmd.Context(), cfg, opts)
				res.Actions = append(res.Actions, actions...)
				return err
			})
			if err != nil && len(res.Actions) == 0 {
				return err
			}
			return a.conclude(err, res, res.render)
		},
	}
	addConfirm(cmd, &opts.Confirm)
	addDryRun(cmd, &opts.DryRun)
	a.addTimeout(cmd)
	return cmd
}

func (r initResult) render(w io.Writer) {
	switch {
	case len(r.Actions) == 0:
		fmt.Fprintln(w, "Already set up; nothing to do.")
	case r.DryRun:
		fmt.Fprintln(w, "Would:")
	default:
		fmt.Fprintln(w, "Done:")
	}
	for _, action := range r.Actions {
		fmt.Fprintln(w, " ", output.OneLine(action))
	}
}

type doctorResult struct {
	OK     bool           `json:"ok"`
	Checks []status.Check `json:"checks"`
}

func doctorCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the configuration and the assumptions against the real tables",
		Long: `Check the configuration, and the assumptions that can be checked, against the real tables:
that they agree with the file, that sampled rows fit the key template and survive the layout,
that the template is plausible, that the app profiles route to one cluster, that clocks agree, and
that no sampled target row is near Bigtable's limits.

A failed check exits 3, and keeps tenants from entering replicate. A warning does neither.`,
		Example: "  migratectl doctor\n  migratectl doctor --json | jq '.checks[] | select(.status != \"ok\")'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.reachableConfig(cmd.Context())
			if err != nil {
				return err
			}
			checks, err := cutover.Doctor(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			return a.printChecks(cfg, checks)
		},
	}
	a.addTimeout(cmd)
	return cmd
}

func (a *app) printChecks(cfg config.Config, checks []status.Check) error {
	failed := slices.IndexFunc(checks, func(c status.Check) bool { return c.Status == status.CheckFailed })
	err := a.print(doctorResult{OK: failed < 0, Checks: checks}, func(w io.Writer) {
		t := output.NewTable(w, "CHECK", "RESULT", "DETAIL")
		for _, c := range checks {
			t.Row(c.Name, c.Status, c.Detail)
		}
		t.Flush()
	})
	if err != nil || failed < 0 {
		return err
	}
	return &tenants.Refusal{
		Gate: tenants.GateDoctor, Reason: fmt.Sprintf("check %s fails (%s)", checks[failed].Name, checks[failed].Detail),
		Next: "put that right, then " + suggest.Doctor.Line(cfg),
	}
}

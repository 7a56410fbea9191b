package command

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/cli/internal/terminal"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/selftest"
	"github.com/btmigrate/btmigrate/tenants"
)

const selftestHelp = `Try btmigrate on scratch tables in your own instance: probe each thing that it assumes of
Bigtable, run a whole migration in each layout under checked traffic, and time what no
emulator can. It needs no file, and prints a line for each check.

It lists the tables that it will create and asks first, unless the instance is an emulator.
It removes them even when interrupted, and exits 1 if a check fails.`

const selftestExample = `  migratectl selftest --project my-project --instance my-instance
  migratectl selftest --project my-project --instance my-instance --app-profile serving --yes --json
  migratectl selftest --project my-project --instance my-instance --only clock,measurement`

// selftestFlags are the command's flags.
type selftestFlags struct {
	opts        selftest.Options
	yes, dryRun bool
	clean       string
}

func selftestCommand(a *app) *cobra.Command {
	var f selftestFlags
	cmd := &cobra.Command{
		Use:     "selftest",
		Short:   "Try the assumptions and a whole migration on scratch tables in your instance",
		Long:    selftestHelp,
		Example: selftestExample,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if a.verbose {
				f.opts.Logger = a.log
			}
			if cmd.Flags().Changed("clean") {
				return a.cleanSelftest(cmd.Context(), f)
			}
			return a.selftest(cmd.Context(), f)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.opts.Project, "project", "", "the `ID` of the project")
	flags.StringVar(&f.opts.Instance, "instance", "", "the `ID` of the instance")
	flags.StringVar(&f.opts.AppProfile, "app-profile", "", "the `ID` of the app profile for live traffic")
	flags.StringVar(&f.opts.BatchAppProfile, "batch-app-profile", "", "the `ID` of the app profile for jobs")
	flags.StringVar(&f.opts.Endpoint, "endpoint", "", "an emulator's `HOST:PORT` (default: BIGTABLE_EMULATOR_HOST)")
	flags.StringSliceVar(&f.opts.Only, "only", nil, "run only these `CHECKS`, or kinds of check")
	flags.Uint64Var(&f.opts.Seed, "seed", 1, "draw the random requests from seed `N`")
	flags.BoolVar(&f.yes, "yes", false, "create the scratch tables without asking")
	flags.StringVar(&f.clean, "clean", "", "only remove the tables that the killed test `ID` left")
	addDryRun(cmd, &f.dryRun)
	a.addTimeout(cmd)
	_ = cmd.MarkFlagRequired("project") // fails only for an unknown flag
	_ = cmd.MarkFlagRequired("instance")
	cmd.MarkFlagsMutuallyExclusive("clean", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("clean", "only")
	var names []string
	for _, check := range selftest.Checks() {
		names = append(names, check.Name)
	}
	completeWith(cmd, "only", names...)
	return cmd
}

func (a *app) selftest(ctx context.Context, f selftestFlags) error {
	if !a.json {
		f.opts.OnResult = func(res selftest.Result) { renderSelftestLine(a.env.Stdout, res) }
	}
	test, err := selftest.New(f.opts)
	if err != nil {
		return err
	}
	plan := selftestPlan{
		ID: test.ID(), Instance: selftestInstance(f.opts).InstanceName(),
		Emulator: test.Emulated(), Tables: test.Tables(), Shared: test.SharedTable(),
	}
	if f.dryRun {
		return a.print(plan, plan.render)
	}
	if err := a.agreeToSelftest(ctx, plan, f.yes); err != nil {
		return err
	}
	if err := process.ReachEmulator(ctx, config.Config{Control: selftestInstance(f.opts)}); err != nil {
		return err
	}
	report, err := a.runSelftest(ctx, test)
	if len(report.Leftovers) > 0 {
		err = fmt.Errorf("%w\nTo remove them: %s", err, cleanCommand(f.opts, plan.ID))
	}
	if len(report.Results)+len(report.Leftovers) == 0 {
		return err
	}
	result := newSelftestResult(plan, report, err == nil)
	return a.conclude(err, result, result.renderSummary)
}

// runSelftest says why an interrupt does not end the command at once.
func (a *app) runSelftest(ctx context.Context, test *selftest.Test) (selftest.Report, error) {
	said := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		a.notef("Stopping, and removing the scratch tables.")
		close(said)
	})
	report, err := test.Run(ctx)
	if !stop() {
		<-said
	}
	return report, err
}

func selftestInstance(opts selftest.Options) config.Table {
	return config.Table{Project: opts.Project, Instance: opts.Instance, Endpoint: opts.Endpoint}
}

// agreeToSelftest says what a test will create in a real instance, and asks unless yes is set.
func (a *app) agreeToSelftest(ctx context.Context, plan selftestPlan, yes bool) error {
	if plan.Emulator {
		return nil
	}
	plan.render(a.stderr)
	if yes {
		return nil
	}
	refusal := &tenants.Refusal{
		Gate:   tenants.GateConfirm,
		Reason: "selftest creates tables in " + plan.Instance + ", and nobody has agreed to that",
		Next:   "run it again with --yes",
	}
	if !a.canAsk() {
		return refusal
	}
	answer, err := terminal.Ask(ctx, a.env.Stdin, a.stderr, "Go on? [y/N] ")
	if word := strings.ToLower(answer); err == nil && word != "y" && word != "yes" {
		return refusal
	}
	return err
}

func cleanCommand(opts selftest.Options, id string) string {
	command := fmt.Sprintf("migratectl selftest --project %s --instance %s", opts.Project, opts.Instance)
	if opts.AppProfile != "" {
		command += " --app-profile " + opts.AppProfile
	}
	if opts.Endpoint != "" {
		command += " --endpoint " + text.Arg(opts.Endpoint)
	}
	return command + " --clean " + id
}

func (a *app) cleanSelftest(ctx context.Context, f selftestFlags) error {
	removed, err := selftest.Clean(ctx, f.opts, f.clean)
	if err != nil && len(removed) == 0 {
		return err
	}
	result := struct {
		Removed []string `json:"removed"`
	}{append([]string{}, removed...)}
	return a.conclude(err, result, func(w io.Writer) {
		fmt.Fprintf(w, "Removed %s.\n", text.Count(len(removed), "table"))
	})
}

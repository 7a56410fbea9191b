// Package command holds migratectl's commands. It is the only place that formats output: results go
// to stdout, and logs, progress and prompts to stderr.
package command

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/task"
)

// Env is what a command sees of its process.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(string) string
	// Interactive allows prompts even though Stdin is not a terminal.
	Interactive bool
	// Configure, if set, adjusts each configuration once it is loaded.
	Configure func(*config.Config)
	// Runners are offered by their name for --runner. They come from outside so that this package need
	// not link Beam.
	Runners map[string]task.Runner
}

// Run runs the command that args name, and returns its exit code. Cancelling ctx asks it to stop.
func Run(ctx context.Context, args []string, env Env) int {
	a := newApp(env, args)
	defer a.close()
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	return a.fail(ctx, cmd, err)
}

const rootHelp = `migratectl moves a live Bigtable table to a new table or row layout, tenant by tenant,
with no downtime and no lost write. Each tenant goes through these stages:

  pending > replicate > verify > switch-read > stop-write

and can be rolled back from any of them but the last.

Exit codes: 0 done, 1 failed, 2 bad usage or configuration, 3 refused by a gate or a rule,
4 differences remain, 5 timed out.`

const rootExample = `  migratectl demo                          # a whole migration on the embedded emulator

  migratectl init
  migratectl proxy --listen 127.0.0.1:8087 # beside each service, or embed the proxy in Go
  migratectl advance acme --to replicate
  migratectl backfill acme
  migratectl advance acme --to verify
  migratectl verify acme
  migratectl advance acme --to switch-read
  migratectl status acme`

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "migratectl",
		Short:         "Migrate a live Bigtable table",
		Long:          rootHelp,
		Example:       rootExample,
		Version:       process.ThisBuild().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.env.Stdin)
	root.SetOut(a.env.Stdout)
	root.SetErr(a.env.Stderr)
	root.SetVersionTemplate("migratectl {{.Version}}\n")
	a.addGlobalFlags(root)

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Set up:", setupCommands(a)},
		{"Move tenants:", slices.Concat(moveCommands(a), rolloutCommands(a))},
		{"Copy and prove:", jobCommands(a)},
		{"After the finish:", []*cobra.Command{schemaCommand(a)}},
		{"See what is happening:", slices.Concat(viewCommands(a), []*cobra.Command{historyCommand(a)})},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand(a))
	root.InitDefaultCompletionCmd()
	a.prepare(root)
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		// Cobra would answer an unknown topic with success.
		help.Args = func(_ *cobra.Command, args []string) error {
			_, _, err := root.Find(args)
			return err
		}
	}
	return root
}

// prepare makes cmd and those below it note when they begin to run, which tells cobra's complaints
// about usage from their own errors, and puts them under their --timeout.
func (a *app) prepare(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.prepare(sub)
	}
	run := cmd.RunE
	if run == nil {
		if cmd.HasParent() && cmd.Run == nil {
			// Cobra would answer an unknown subcommand with help and success.
			cmd.Args = cobra.NoArgs
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
		return
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.running = true
		a.json = a.json && cmd.Flags().Changed("json")
		if err := a.startLogging(); err != nil {
			return err
		}
		args, err := a.decodeTenants(args)
		if err != nil {
			return err
		}
		return a.withinTimeout(cmd, func() error { return run(cmd, args) })
	}
}

package command

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/row"
)

type schemaResult struct {
	Table    string         `json:"table"`
	Families []schemaFamily `json:"families"`
	Changing string         `json:"changing,omitempty"`
}

type schemaFamily struct {
	Name      string `json:"name"`
	GC        string `json:"gc"`
	Aggregate bool   `json:"aggregate,omitempty"`
}

func schemaCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Show and change a finished table's families",
		Long: `Show the families and GC rules of a finished table, as the application sees them. The file must
have ` + "`finished: true`" + `. Neither the source nor the control table is needed.

The subcommands change them under traffic, and return when every translator has followed. They can
be interrupted and run again. A RULE is written as for cbt: maxage=30d, maxversions=2, several
joined by "and" or "or", or never.`,
		Example: "  migratectl schema\n  migratectl schema add-family notes --gc maxversions=1\n" +
			"  migratectl schema set-gc events maxage=90d\n  migratectl schema drop-family notes --confirm users",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.showSchema(cmd.Context()) },
	}
	a.addTimeout(cmd)
	cmd.AddCommand(addFamilyCommand(a), setGCCommand(a), dropFamilyCommand(a))
	return cmd
}

func (a *app) showSchema(ctx context.Context) error {
	table, err := a.finishedTable(ctx)
	if err != nil {
		return err
	}
	schema, err := table.Schema(ctx)
	if err != nil {
		return err
	}
	res := schemaResult{Table: table.Config().Target.Name(), Families: []schemaFamily{}, Changing: schema.Changing}
	for _, f := range schema.Families {
		res.Families = append(res.Families, schemaFamily{Name: f.Name, GC: finished.FormatRule(f.GC), Aggregate: f.Aggregate})
	}
	return a.print(res, res.render)
}

func (r schemaResult) render(w io.Writer) {
	t := output.NewTable(w, "FAMILY", "GC RULE")
	for _, f := range r.Families {
		t.Row(text.Show(f.Name), f.GC)
	}
	t.Flush()
	if r.Changing != "" {
		fmt.Fprintf(w, "\n%sUnder way, or interrupted: schema %s\n", troubleMark, output.OneLine(r.Changing))
	}
}

func addFamilyCommand(a *app) *cobra.Command {
	var rule string
	cmd := &cobra.Command{
		Use:   "add-family NAME",
		Short: "Add a family",
		Long:  "Add a family. It starts empty, even if one of its name was dropped. Write to it once this has returned.",
		Example: "  migratectl schema add-family notes\n" +
			"  migratectl schema add-family notes --gc 'maxversions=1 or maxage=30d'",
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&rule, "gc", "never", "the family's GC `RULE`")
	a.changesSchema(cmd, func(args []string) (schemaChange, error) {
		return withRule(args[0], rule, (*finished.Table).AddFamily)
	})
	return cmd
}

func setGCCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set-gc NAME RULE",
		Short: "Change a family's GC rule",
		Long: `Change a family's GC rule. One that keeps less needs the migration's name, typed or given with
--confirm.

Under a layout that hides cells from Bigtable, a rule that keeps more is preceded by a scan of the
table, which removes what has expired so that it does not come back. The old rule holds meanwhile.`,
		Example: "  migratectl schema set-gc events maxage=90d\n" +
			"  migratectl schema set-gc events maxversions=1 or maxage=7d --confirm users",
		Args: cobra.MinimumNArgs(2),
	}
	opts := a.changesSchema(cmd, func(args []string) (schemaChange, error) {
		return withRule(args[0], strings.Join(args[1:], " "), (*finished.Table).SetGC)
	})
	cmd.Flags().BoolVar(&opts.Revive, "revive", false,
		"skip the scan, and let expired cells that are still stored come back")
	return cmd
}

func dropFamilyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "drop-family NAME",
		Short:   "Drop a family and remove its cells",
		Long:    "Drop a family and remove its cells. This needs the migration's name, typed or given with --confirm.",
		Example: "  migratectl schema drop-family notes --confirm users",
		Args:    cobra.ExactArgs(1),
	}
	a.changesSchema(cmd, func(args []string) (schemaChange, error) {
		return func(ctx context.Context, t *finished.Table, opts finished.Options) (finished.Changed, error) {
			return t.DropFamily(ctx, args[0], opts)
		}, nil
	})
	return cmd
}

type schemaChange func(context.Context, *finished.Table, finished.Options) (finished.Changed, error)

func withRule(
	family, written string,
	change func(*finished.Table, context.Context, string, row.GCRule, finished.Options) (finished.Changed, error),
) (schemaChange, error) {
	rule, err := finished.ParseRule(written)
	return func(ctx context.Context, t *finished.Table, opts finished.Options) (finished.Changed, error) {
		return change(t, ctx, family, rule, opts)
	}, err
}

type schemaChangeResult struct {
	DryRun  bool     `json:"dry_run"`
	Actions []string `json:"actions"`
	Purged  int64    `json:"rows_purged"`
	Next    string   `json:"next,omitempty"`
}

// changesSchema makes cmd run the change that its arguments ask for, and returns the options that its flags set.
func (a *app) changesSchema(cmd *cobra.Command, parse func(args []string) (schemaChange, error)) *finished.Options {
	opts := &finished.Options{}
	cmd.Flags().IntVar(&opts.Workers, "workers", 8, "if the table has to be scanned, read `N` tablets at once")
	addConfirm(cmd, &opts.Confirm)
	addDryRun(cmd, &opts.DryRun)
	a.addTimeout(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		change, err := parse(args)
		if err != nil {
			return err
		}
		table, err := a.finishedTable(ctx)
		if err != nil {
			return err
		}
		res := schemaChangeResult{DryRun: opts.DryRun, Actions: []string{}}
		err = a.confirming(ctx, &opts.Confirm, "", func() error {
			changed, err := change(ctx, table, *opts)
			res.Actions = append(res.Actions, changed.Done...)
			res.Purged += changed.Purged
			res.Next = changed.Next
			return err
		})
		if err != nil && len(res.Actions) == 0 {
			return err
		}
		return a.conclude(err, res, res.render)
	}
	return opts
}

func (r schemaChangeResult) render(w io.Writer) {
	if len(r.Actions) == 0 {
		fmt.Fprintln(w, "The table is already as asked.")
		return
	}
	initResult{DryRun: r.DryRun, Actions: r.Actions}.render(w)
	if r.Purged > 0 {
		fmt.Fprintf(w, "Removed expired or dropped cells from %s.\n", text.Count(r.Purged, "row"))
	}
	if r.Next != "" {
		fmt.Fprintln(w, "Next:", output.OneLine(r.Next))
	}
}

package command

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

func historyCommand(a *app) *cobra.Command {
	var last uint
	cmd := &cobra.Command{
		Use:   "history [TENANT...]",
		Short: "Show who moved what, when and why",
		Long: `Show the migration's log, oldest first: moves, jobs, proofs, holds and overrides. Given tenants,
show what concerned them, which includes the entries of '*' until they were first named.`,
		Example: "  migratectl history acme\n  migratectl history --last 20",
	}
	cmd.Flags().UintVar(&last, "last", 0, "show only the last `N` entries")
	sel := a.addSelection(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries, err := a.readHistory(cmd.Context(), sel, args)
		if err != nil {
			return err
		}
		if last > 0 && last < uint(len(entries)) {
			entries = entries[uint(len(entries))-last:]
		}
		return a.printHistory(entries)
	}
	return cmd
}

func (a *app) readHistory(ctx context.Context, sel *selection, args []string) ([]tenants.Event, error) {
	d, err := a.driver(ctx)
	if err != nil {
		return nil, err
	}
	picked, err := sel.pickAndWarn(ctx, d, args, catalog.ForStatus)
	if err != nil || (picked.Given && len(picked.Names) == 0) {
		return nil, err
	}
	return d.History(ctx, picked.Names...)
}

type historyEntry struct {
	Seq     int64         `json:"seq"`
	Time    time.Time     `json:"time"`
	Who     string        `json:"who"`
	Kind    string        `json:"kind"`
	What    string        `json:"what"`
	Tenants []output.Name `json:"tenants"`
	// Stage and Rung are where a move led.
	Stage     tenants.Stage `json:"stage,omitempty"`
	Rung      *tenants.Rung `json:"rung,omitempty"`
	Rollback  bool          `json:"rollback,omitempty"`
	Overrides []string      `json:"overrides,omitempty"`
	Reason    string        `json:"reason,omitempty"`
}

func (a *app) printHistory(entries []tenants.Event) error {
	list := make([]historyEntry, len(entries))
	for i, e := range entries {
		list[i] = historyEntry{
			Seq: e.Seq, Time: e.Time.UTC(), Who: e.Who, Kind: e.Kind, What: e.What, Rung: e.To,
			Tenants: output.Names(e.Tenants), Rollback: e.Rollback, Overrides: e.Overrides, Reason: e.Reason,
		}
		if e.To != nil {
			list[i].Stage = e.To.Stage()
		}
	}
	return a.print(map[string]any{"entries": list}, func(w io.Writer) {
		t := output.NewTable(w, "SEQ", "TIME (UTC)", "WHO", "WHAT", "TENANTS", "WHY")
		for i, e := range list {
			t.Row(e.Seq, e.Time.Format(time.DateTime), e.Who, e.What, text.Some(entries[i].Tenants), e.Reason)
		}
		t.Flush()
	})
}

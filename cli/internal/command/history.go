package command

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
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

func (a *app) readHistory(ctx context.Context, sel *selection, args []string) ([]log.Entry, error) {
	d, err := a.driver(ctx)
	if err != nil {
		return nil, err
	}
	picked, err := sel.resolveAndWarn(ctx, d, args, selectOptions{Optional: true, IncludeParked: true})
	if err != nil || (picked.Given && len(picked.Names) == 0) {
		return nil, err
	}
	return d.History(ctx, picked.Names...)
}

type historyEntry struct {
	Seq     int64      `json:"seq"`
	Time    time.Time  `json:"time"`
	Who     string     `json:"who"`
	Kind    log.Kind   `json:"kind"`
	What    string     `json:"what"`
	Tenants []jsonName `json:"tenants"`
	// Stage and Rung are where a move led.
	Stage     tenants.Stage `json:"stage,omitempty"`
	Rung      *tenants.Rung `json:"rung,omitempty"`
	Rollback  bool          `json:"rollback,omitempty"`
	Overrides []string      `json:"overrides,omitempty"`
	Reason    string        `json:"reason,omitempty"`
}

func (a *app) printHistory(entries []log.Entry) error {
	list := make([]historyEntry, len(entries))
	for i, e := range entries {
		list[i] = historyEntry{Seq: e.Seq, Time: e.Time.UTC(), Who: e.Who, Kind: e.Kind, What: entryInWords(e),
			Tenants: jsonNames(e.Tenants), Rollback: e.Rollback, Overrides: e.Overrides, Reason: e.Reason}
		if e.Kind == log.KindMove {
			list[i].Stage = e.To.Stage()
			list[i].Rung = &e.To
		}
	}
	return a.print(map[string]any{"entries": list}, func(w io.Writer) {
		t := newTable(w, "SEQ", "TIME (UTC)", "WHO", "WHAT", "TENANTS", "WHY")
		for i, e := range list {
			t.row(e.Seq, e.Time.Format(time.DateTime), e.Who, e.What, text.Some(entries[i].Tenants), e.Reason)
		}
		t.flush()
	})
}

var kindInWords = map[log.Kind]string{
	log.KindInit:       "started the migration",
	log.KindSchema:     "recorded the source's families",
	log.KindJob:        "began a job",
	log.KindBackfilled: "backfilled",
	log.KindProven:     "sweep proved",
	log.KindDiffers:    "found a difference",
	log.KindHold:       "held",
	log.KindRelease:    "released",
	log.KindSkip:       "skipped",
	log.KindUnskip:     "no longer skipped",
	log.KindRequire:    "closed to earlier releases",
	log.KindUpgrade:    "upgraded",
	log.KindRoutes:     "recorded the clusters",
	log.KindOrder:      "recorded the order of families",
	log.KindLost:       "found out of date",
	log.KindRebuild:    "rebuilt from the target",
	log.KindReset:      "cleared from the target",
	log.KindClose:      "began to finish",
	log.KindReopen:     "gave up finishing",
	log.KindFinish:     "finished the migration",
}

func entryInWords(e log.Entry) string {
	what, known := kindInWords[e.Kind]
	switch {
	case e.Kind == log.KindSchema && e.Changing:
		what = "began to change the families"
	case known:
	case e.Kind == log.KindLayout:
		what = fmt.Sprintf("took on version %d of the layout", e.LayoutVersion)
	case e.Kind != log.KindMove:
		what = string(e.Kind)
	case e.Rollback && e.To.Transient():
		what = fmt.Sprintf("began to roll back to %s", e.To.Stage())
	case e.Rollback:
		what = fmt.Sprintf("rolled back to %s", e.To.Stage())
	case e.To.Transient():
		what = fmt.Sprintf("began to move to %s", (e.To + 1).Stage())
	default:
		what = fmt.Sprintf("moved to %s", e.To.Stage())
	}
	if e.Voids {
		what += ", voiding every sweep"
	}
	if len(e.Overrides) > 0 {
		what += ", overriding " + strings.Join(e.Overrides, " and ")
	}
	return what
}

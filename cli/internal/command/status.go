package command

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// statusQuery reads the status of the tenants that a command line picks.
type statusQuery struct {
	a         *app
	selection *selection
	args      []string
	// picked is resolved once, so that a watch follows the same tenants as they move.
	picked *selected
	table  *finished.Table // opened once, if the file says so
}

func statusCommand(a *app) *cobra.Command {
	var (
		watch, list bool
		interval    time.Duration
	)
	cmd := &cobra.Command{
		Use:   "status [TENANT...]",
		Short: "Show stages, gates, match rates, jobs and members",
		Long: `Show where tenants stand, what blocks them, and what to run next.

A few tenants are shown with every gate. Many are grouped by what blocks them, worst first.
With no tenant given it counts those that the tenants command stored too, and shows the progress in
tenants and bytes, by wave, with the saving and an ETA.
It warns of tables that have drifted from the log, and of rows that cannot be copied. It changes
nothing, and exits with 0 whatever it finds.`,
		Example: "  migratectl status\n  migratectl status acme\n  migratectl status --watch\n" +
			"  migratectl status --json | jq -r '.tenants[] | select(.blocked_by == \"latency\").id'",
	}
	q := &statusQuery{a: a, selection: a.addSelection(cmd)}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the view up to date until interrupted")
	cmd.Flags().DurationVar(&interval, "interval", 2*time.Second, "`DURATION` between two looks of --watch")
	cmd.Flags().BoolVar(&list, "list", false, "print a line for every tenant, however many there are")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		q.args = args
		if interval <= 0 {
			return usagef("--interval must be positive, not %v", interval)
		}
		if watch {
			return (&statusWatch{statusQuery: q, list: list}).run(cmd.Context(), interval)
		}
		s, err := q.read(cmd.Context())
		if err != nil {
			return err
		}
		return q.print(s, list)
	}
	return cmd
}

func (q *statusQuery) read(ctx context.Context) (*cutover.Status, error) {
	if q.a.isFinished() {
		return q.readFinished(ctx)
	}
	driver, err := q.a.driver(ctx)
	if err != nil {
		return nil, err
	}
	if q.picked == nil {
		picked, err := q.selection.pickAndWarn(ctx, driver, q.args, catalog.ForStatus)
		if err != nil {
			return nil, err
		}
		q.picked = &picked
	}
	s, err := driver.Status(ctx, q.picked.Names...)
	switch {
	case err != nil:
		return nil, err
	case !q.picked.Given:
		suggestSelectors(s)
	case len(q.picked.Names) == 0: // selectors that match nobody must not come to mean everybody
		s.Tenants = s.Tenants[:0]
		s.Groups = s.Groups[:0]
		s.Progress = nil
		for i := range s.Stages {
			s.Stages[i].Tenants = 0
		}
	}
	return s, nil
}

// suggestSelectors puts --stage in place of the placeholder for a large group's names, where that
// selects exactly the group. s must list every tenant of the log.
func suggestSelectors(s *cutover.Status) {
	selectable := map[tenants.Stage]int{}
	for i := range s.Tenants {
		if t := &s.Tenants[i]; !t.Held && !t.RolledBack && !t.Skipped {
			selectable[t.Stage]++
		}
	}
	for i, g := range s.Groups {
		unparked := g.Condition == status.Ready || g.Condition == status.Waiting || g.Condition == status.Blocked
		if unparked && g.Count == selectable[g.Stage] && g.Stage != s.Everyone.Stage && !strings.Contains(g.Next, " -- ") {
			s.Groups[i].Next = strings.ReplaceAll(g.Next, "TENANT...", "--stage "+string(g.Stage))
		}
	}
}

func (q *statusQuery) view(s *cutover.Status, list bool) statusView {
	if q.table != nil {
		return statusView{Status: s, cfg: q.table.Config()}
	}
	return statusView{Status: s, picked: q.picked.Given, list: list, cfg: q.a.opened.Config()}
}

func (q *statusQuery) print(s *cutover.Status, list bool) error {
	if q.a.json {
		prepareStatusJSON(s)
	}
	return q.a.print(s, func(w io.Writer) { q.view(s, list).render(w) })
}

package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job/keylist/bq"
	"github.com/btmigrate/btmigrate/tenants"
)

// rosterCommand is `tenants`.
type rosterCommand struct {
	*app
	file           tenantsFile
	query          bq.Options
	sample         float64
	stored, dryRun bool
	limit          int
}

func tenantsCommand(a *app) *cobra.Command {
	r := &rosterCommand{app: a}
	cmd := &cobra.Command{
		Use:   "tenants",
		Short: "Discover the tenants and their sizes, and store the list",
		Long: `Find the tenants and estimate their sizes, from the source table, a file or a BigQuery query, and
store the list in the control table in place of the last one. Selectors, waves and shell completion
use the stored list, so they stay the same until this is run again.

If the tenant leads the row key, a little of each tenant is read. Otherwise every key is, or a sample
of the keys of a large table. With --dry-run it only lists, and works before init.`,
		Example: `  migratectl tenants
  migratectl tenants --tenants-file customers.txt
  migratectl tenants --query 'SELECT tenant, SUM(bytes) FROM usage.daily GROUP BY tenant'
  migratectl tenants --stored --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			given := cmd.Flags().Changed
			if (given("tenants-file") && r.file.path == "") || (given("query") && r.query.SQL == "") {
				return usagef("--tenants-file and --query must not be empty")
			}
			return r.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	r.file.addFlags(cmd)
	flags.StringVar(&r.query.SQL, "query", "", "take the names, and from a second column their bytes, from BigQuery `SQL`")
	flags.StringVar(&r.query.Project, "query-project", "", "`PROJECT` that runs the query (default: the source's)")
	flags.StringVar(&r.query.Location, "query-location", "", "`LOCATION` of the query's data")
	flags.StringVar(&r.query.Endpoint, "query-endpoint", "", "`URL` of a stand-in for BigQuery; no credentials are sent to it")
	flags.Float64Var(&r.sample, "sample", 0, "read only this `SHARE` of the keys, from 0 to 1, if the tenant does not lead the key")
	flags.BoolVar(&r.stored, "stored", false, "list the stored tenants, and discover nothing")
	flags.IntVar(&r.limit, "limit", 50, "show the `N` largest, or all for 0; --json always has all")
	cmd.MarkFlagsMutuallyExclusive("tenants-file", "query", "stored")
	addDryRun(cmd, &r.dryRun)
	a.addTimeout(cmd)
	return cmd
}

func (r *rosterCommand) run(ctx context.Context) error {
	if r.limit < 0 {
		return usagef("--limit is negative")
	}
	c, state, err := r.open(ctx)
	if err != nil {
		return err
	}
	var list *roster.Roster
	if r.stored {
		list, err = roster.Load(ctx, c)
	} else {
		list, err = r.discover(ctx, c.Config())
	}
	if err != nil {
		return err
	}
	res := newRosterResult(list, state, r.dryRun)
	// An empty list is more likely a wrong template or query than the truth.
	if !r.stored && !r.dryRun && len(list.Tenants) > 0 {
		if err := roster.Save(ctx, c, list); err != nil {
			return err
		}
		res.Saved = true
	}
	return r.print(res, func(w io.Writer) { r.render(w, res) })
}

// open returns the control table and its log. A dry run before init gets an empty log.
func (r *rosterCommand) open(ctx context.Context) (*control.Control, *log.State, error) {
	c, err := r.openControl(ctx)
	if err == nil {
		state, err := c.State(ctx)
		return c, state, err
	}
	if !r.dryRun || r.stored || !errors.Is(err, control.ErrNoLog) {
		return nil, nil, err
	}
	cfg, err := r.config()
	if err != nil {
		return nil, nil, err
	}
	c, err = control.Open(ctx, cfg)
	if err != nil {
		return nil, nil, err
	}
	r.onExit(func() { _ = c.Close() }) // hanging up cannot change the result
	return c, &log.State{}, nil
}

func (r *rosterCommand) discover(ctx context.Context, cfg config.Config) (*roster.Roster, error) {
	opts := roster.Options{Sample: r.sample}
	names, err := r.file.read(r.app)
	if err != nil {
		return nil, err
	}
	switch {
	case len(names) > 0:
		for _, name := range names {
			opts.Listed = append(opts.Listed, roster.Tenant{Name: name})
		}
		opts.Origin = "a file"
	case r.query.SQL != "":
		r.query.Project = cmp.Or(r.query.Project, cfg.Source.Project)
		rows, err := bq.Tenants(ctx, r.query)
		if err != nil {
			return nil, err
		}
		opts.Origin = "a BigQuery query"
		if len(rows) == 0 {
			return &roster.Roster{Time: cfg.Now().UTC(), Method: opts.Origin}, nil
		}
		for _, row := range rows {
			opts.Listed = append(opts.Listed, roster.Tenant(row))
		}
	}
	return roster.Discover(ctx, cfg, opts)
}

type rosterResult struct {
	DryRun  bool           `json:"dry_run"`
	Saved   bool           `json:"saved"`
	Time    time.Time      `json:"time,omitzero"`
	Method  string         `json:"method"`
	Bytes   int64          `json:"bytes"`
	Tenants []rosterTenant `json:"tenants"` // largest first
}

type rosterTenant struct {
	ID    jsonName      `json:"id"`
	Bytes int64         `json:"bytes"`
	Stage tenants.Stage `json:"stage"`
}

func newRosterResult(list *roster.Roster, state *log.State, dryRun bool) rosterResult {
	res := rosterResult{DryRun: dryRun, Time: list.Time, Method: list.Method, Tenants: make([]rosterTenant, len(list.Tenants))}
	for i, t := range list.Tenants {
		res.Tenants[i] = rosterTenant{jsonName(t.Name), t.Bytes, state.Rung(t.Name).Stage()}
		res.Bytes += t.Bytes
	}
	slices.SortStableFunc(res.Tenants, func(a, b rosterTenant) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return res
}

func (r *rosterCommand) render(w io.Writer, res rosterResult) {
	switch {
	case len(res.Tenants) == 0 && r.stored:
		fmt.Fprintln(w, "No tenants are stored. Next:", r.suggest("migratectl tenants"))
		return
	case len(res.Tenants) == 0:
		fmt.Fprintf(w, "No tenants were found from %s, and nothing was stored.\n", res.Method)
		return
	}
	shown := res.Tenants[:min(len(res.Tenants), cmp.Or(r.limit, len(res.Tenants)))]
	t := newTable(w, "TENANT", "SIZE", "STAGE")
	for _, tenant := range shown {
		t.row(text.Show(string(tenant.ID)), config.Bytes(tenant.Bytes), tenant.Stage)
	}
	t.flush()
	if more := len(res.Tenants) - len(shown); more > 0 {
		fmt.Fprintf(w, "and %d more; --limit 0 shows all\n", more)
	}
	fate := "Not stored."
	if res.Saved || r.stored {
		fate = "Stored " + res.Time.Format(time.DateTime+" MST") + "."
	}
	fmt.Fprintf(w, "%s, about %v, from %s. %s\n", counted(len(res.Tenants), "tenant"), config.Bytes(res.Bytes), res.Method, fate)
}

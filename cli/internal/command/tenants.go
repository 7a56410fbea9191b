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

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/tenants"
)

// lister is the command tenants.
type lister struct {
	*app
	file   tenantsFile
	opts   catalog.DiscoverOptions
	stored bool
	limit  int
	cfg    config.Config
}

func tenantsCommand(a *app) *cobra.Command {
	r := &lister{app: a}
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
			if (given("tenants-file") && r.file.path == "") || (given("query") && r.opts.Query == "") {
				return usagef("--tenants-file and --query must not be empty")
			}
			return r.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	r.file.addFlags(cmd)
	a.addEncoding(cmd)
	flags.StringVar(&r.opts.Query, "query", "",
		"take the names, and from a second column their bytes, from BigQuery `SQL`")
	flags.StringVar(&r.opts.QueryProject, "query-project", "", "`PROJECT` that runs the query (default: the source's)")
	flags.StringVar(&r.opts.QueryLocation, "query-location", "", "`LOCATION` of the query's data")
	flags.StringVar(&r.opts.QueryEndpoint, "query-endpoint", "",
		"`URL` of a stand-in for BigQuery; no credentials are sent to it")
	flags.Float64Var(&r.opts.Sample, "sample", 0,
		"read only this `SHARE` of the keys, from 0 to 1, if the tenant does not lead the key")
	flags.BoolVar(&r.stored, "stored", false, "list the stored tenants, and discover nothing")
	flags.IntVar(&r.limit, "limit", 50, "show the `N` largest, or all for 0; --json always has all")
	cmd.MarkFlagsMutuallyExclusive("tenants-file", "query", "stored")
	addDryRun(cmd, &r.opts.DryRun)
	a.addTimeout(cmd)
	return cmd
}

func (r *lister) run(ctx context.Context) error {
	if r.limit < 0 {
		return usagef("--limit is negative")
	}
	list, err := r.list(ctx)
	if err != nil {
		return err
	}
	res := newListResult(list)
	if r.encoding != text.Percent { // which JSON has already
		for i, t := range res.Tenants {
			res.Tenants[i].ID = output.Name(r.encoding.EncodeTenant(string(t.ID)))
		}
	}
	res.DryRun = r.opts.DryRun
	res.Saved = list.Stored && !r.stored
	return r.print(res, func(w io.Writer) { r.render(w, res) })
}

func (r *lister) list(ctx context.Context) (_ catalog.List, err error) {
	r.cfg, err = r.checkedConfig(ctx)
	if err != nil {
		return catalog.List{}, err
	}
	if r.stored {
		return catalog.Stored(ctx, r.cfg)
	}
	r.opts.FromFile, err = r.file.read(r.app)
	if err != nil {
		return catalog.List{}, err
	}
	return catalog.Discover(ctx, r.cfg, r.opts)
}

// checkedConfig returns the configuration that a driver goes by. A dry run before init gets the file's.
func (r *lister) checkedConfig(ctx context.Context) (config.Config, error) {
	d, err := r.driver(ctx)
	switch {
	case err == nil:
		return d.Config(), nil
	case r.opts.DryRun && !r.stored && errors.Is(err, control.ErrNoLog):
		return r.config()
	}
	return config.Config{}, err
}

type listResult struct {
	DryRun  bool           `json:"dry_run"`
	Saved   bool           `json:"saved"`
	Time    time.Time      `json:"time,omitzero"`
	Method  string         `json:"method"`
	Bytes   int64          `json:"bytes"`
	Tenants []listedTenant `json:"tenants"` // largest first
}

type listedTenant struct {
	ID    output.Name   `json:"id"`
	Bytes int64         `json:"bytes"`
	Stage tenants.Stage `json:"stage"`
}

func newListResult(list catalog.List) listResult {
	res := listResult{Time: list.Time, Method: list.Method, Tenants: make([]listedTenant, len(list.Tenants))}
	for i, t := range list.Tenants {
		res.Tenants[i] = listedTenant{output.Name(t.Name), t.Bytes, t.Rung.Stage()}
		res.Bytes += t.Bytes
	}
	slices.SortStableFunc(res.Tenants, func(a, b listedTenant) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return res
}

func (r *lister) render(w io.Writer, res listResult) {
	switch {
	case len(res.Tenants) == 0 && r.stored:
		fmt.Fprintln(w, "No tenants are stored. Next:", suggest.Tenants.Line(r.cfg))
		return
	case len(res.Tenants) == 0:
		fmt.Fprintf(w, "No tenants were found from %s, and nothing was stored.\n", res.Method)
		return
	}
	shown := res.Tenants[:min(len(res.Tenants), cmp.Or(r.limit, len(res.Tenants)))]
	t := output.NewTable(w, "TENANT", "SIZE", "STAGE")
	for _, tenant := range shown {
		t.Row(text.Show(string(tenant.ID)), config.Bytes(tenant.Bytes), tenant.Stage)
	}
	t.Flush()
	if more := len(res.Tenants) - len(shown); more > 0 {
		fmt.Fprintf(w, "and %d more; --limit 0 shows all\n", more)
	}
	fate := "Not stored."
	if res.Saved || r.stored {
		fate = "Stored " + res.Time.Format(time.DateTime+" MST") + "."
	}
	fmt.Fprintf(w, "%s, about %v, from %s. %s\n",
		text.Count(len(res.Tenants), "tenant"), config.Bytes(res.Bytes), res.Method, fate)
}

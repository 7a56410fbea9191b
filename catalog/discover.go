package catalog

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
)

// List is a table's tenants with their sizes. Selectors and waves go by the stored one.
type List struct {
	// Time is when it was made, and Method how, in words.
	Time   time.Time
	Method string
	// Stored means that it is the list in the control table.
	Stored bool
	// Tenants is sorted by name.
	Tenants []Tenant
}

func newList(r *roster.Roster, state *log.State, stored bool) List {
	list := List{Time: r.Time, Method: r.Method, Stored: stored, Tenants: make([]Tenant, len(r.Tenants))}
	for i, t := range r.Tenants {
		list.Tenants[i] = tenantIn(state, t.Name)
		list.Tenants[i].Bytes = t.Bytes
	}
	return list
}

// DiscoverOptions configure [Discover]. With neither FromFile nor Query, the source table is searched.
type DiscoverOptions struct {
	// FromFile gives the names, as [ReadFile] returns them. Their sizes are measured in the table.
	FromFile []string
	// Query is BigQuery SQL whose first column names the tenants. A second may give their bytes.
	// QueryProject runs it, and is the source's by default. QueryLocation is that of its data.
	// QueryEndpoint is the URL of a stand-in for BigQuery, to which no credentials are sent.
	Query, QueryProject, QueryLocation, QueryEndpoint string
	// Sample is the share of keys to read when the tenant does not lead the key. By default it is all
	// of a table up to 64 GiB, and about as many keys of a larger one.
	Sample float64
	// DryRun stores nothing, and works before the migration is set up.
	DryRun bool
}

// Discover finds the tenants and their sizes, and stores the list in place of the last one. It does
// not store an empty list, which is more likely a wrong template or query than the truth.
func Discover(ctx context.Context, cfg config.Config, opts DiscoverOptions) (List, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return List{}, err
	}
	if len(opts.FromFile) > 0 && opts.Query != "" {
		return List{}, badRequestf("the tenants come from a file or from a query, not both")
	}
	c, state, err := open(ctx, cfg)
	switch {
	case err == nil:
		defer c.Close()
		cfg = c.Config()
	case opts.DryRun && errors.Is(err, control.ErrNoLog):
		state = &log.State{}
	default:
		return List{}, err
	}
	found, err := find(ctx, cfg, opts)
	if err != nil {
		return List{}, err
	}
	store := !opts.DryRun && len(found.Tenants) > 0
	if store {
		if err := roster.Save(ctx, c, found); err != nil {
			return List{}, err
		}
	}
	return newList(found, state, store), nil
}

func find(ctx context.Context, cfg config.Config, opts DiscoverOptions) (*roster.Roster, error) {
	search := roster.Options{Sample: opts.Sample, Open: protocol.OpenSource}
	switch {
	case len(opts.FromFile) > 0:
		search.Origin = "a file"
		for _, name := range opts.FromFile {
			search.Listed = append(search.Listed, roster.Tenant{Name: name})
		}
	case opts.Query != "":
		search.Origin = "a BigQuery query"
		rows, err := bigquery.Tenants(ctx, bigquery.Options{
			SQL: opts.Query, Project: cmp.Or(opts.QueryProject, cfg.Source.Project),
			Location: opts.QueryLocation, Endpoint: opts.QueryEndpoint,
		})
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			return &roster.Roster{Time: cfg.Now().UTC(), Method: search.Origin}, nil
		}
		for _, row := range rows {
			search.Listed = append(search.Listed, roster.Tenant(row))
		}
	}
	return roster.Discover(ctx, cfg, search)
}

// Stored returns the stored list, which is empty if there is none.
func Stored(ctx context.Context, cfg config.Config) (List, error) {
	stored, state, err := load(ctx, cfg)
	if err != nil {
		return List{}, err
	}
	return newList(stored, state, len(stored.Tenants) > 0), nil
}

// Known returns, sorted, the names in the stored list and in the log. It never reads the source.
func Known(ctx context.Context, cfg config.Config) ([]string, error) {
	stored, state, err := load(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return stored.Known(state), nil
}

func load(ctx context.Context, cfg config.Config) (*roster.Roster, *log.State, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return nil, nil, err
	}
	c, state, err := open(ctx, cfg)
	if err != nil {
		return nil, nil, err
	}
	defer c.Close()
	stored, err := roster.Load(ctx, c)
	return stored, state, err
}

// ReadFile reads a tenants file: a name a line, a table with commas, semicolons or tabs, or JSON. The
// path "-" means stdin. column is the heading or the number of the names' column, and may be empty if
// the file leaves no doubt. It also returns that column's heading, if it has one.
func ReadFile(path string, stdin io.Reader, column string) (names []string, heading string, err error) {
	list, err := keylist.Tenants(path, stdin, column)
	if err != nil {
		return nil, "", badRequest{err}
	}
	return list.Names, list.Heading, nil
}

// Package bigquery takes key lists and tenant lists from BigQuery.
//
// A query runs once, as a job with a repeatable id. Its finished result is then read by index, from
// any process, so a resumed job neither pays for the query again nor skips a key. A key list goes to
// a table that is named after the job and has an expiry. An anonymous result would last about 24
// hours, hold 10 GB, and be shown only to the account that ran the query.
//
// The Storage Read API is not used, as it ignores the start index.
package bigquery

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	bq "cloud.google.com/go/bigquery"
	"google.golang.org/api/option"
)

// DefaultMaxBytesBilled is 1 TiB.
const DefaultMaxBytesBilled = 1 << 40

const defaultRetryFor = 2 * time.Minute

// Options describe a query.
type Options struct {
	Project  string // runs the query and pays for it
	Location string // of the data; needed outside the US and EU multi-regions
	SQL      string
	// Tenant is the parameter @tenant: a STRING, or BYTES if it is not UTF-8.
	Tenant string
	// JobKey makes job ids repeatable: all who use one key, query and tenant share one result for as
	// long as BigQuery keeps it. Without a key, each use runs the query.
	JobKey string
	// Dataset holds the table of a key list, as DATASET or PROJECT.DATASET, and is created if it is missing.
	// The default is btmigrate_keys_LOCATION in Project; if that is refused, the result is anonymous.
	Dataset string
	// MaxBytesBilled makes a larger query fail, free of charge. Zero means DefaultMaxBytesBilled.
	MaxBytesBilled int64
	// RetryFor bounds each request with its retries, not the query's running time. Zero means
	// two minutes.
	RetryFor time.Duration
	// Endpoint is the URL of a test server. With it, no credentials are looked up or sent.
	Endpoint      string
	ClientOptions []option.ClientOption
	// Logger, if set, is warned when a key list may not last.
	Logger *slog.Logger
}

// sqlToken matches parameters, and the comments and quoted text that can hold their look-alikes.
var sqlToken = regexp.MustCompile(`(?s)--[^\n]*|#[^\n]*|/\*.*?\*/` +
	`|'''(?:\\.|[^\\])*?'''|"""(?:\\.|[^\\])*?"""|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"` +
	"|@?`[^`]*`|@+\\w+")

// UsesTenant reports whether the SQL has the parameter @tenant, and so gives each tenant its own list.
func UsesTenant(sql string) bool {
	return slices.ContainsFunc(sqlToken.FindAllString(sql, -1), func(token string) bool {
		return strings.EqualFold(strings.ReplaceAll(token, "`", ""), "@tenant") && token[0] == '@'
	})
}

// id is a digest of what decides the query's rows.
func (o Options) id() string {
	if !UsesTenant(o.SQL) {
		o.Tenant = ""
	}
	return "bq-" + digest(o.Project, o.SQL, o.Tenant)
}

func digest(parts ...string) string {
	h := sha256.New()
	for _, p := range parts {
		fmt.Fprintf(h, "%d:%s", len(p), p)
	}
	return fmt.Sprintf("%x", h.Sum(nil)[:16])
}

func (o Options) validate() error {
	switch {
	case o.Project == "":
		return errors.New("a BigQuery query needs a project to run in")
	case strings.TrimSpace(o.SQL) == "":
		return errors.New("the BigQuery query is empty")
	case o.Tenant == "" && UsesTenant(o.SQL):
		return errors.New("the BigQuery query uses @tenant, but no tenant is given")
	case o.Dataset != "" && !datasetSyntax.MatchString(o.Dataset):
		return fmt.Errorf("%q is no BigQuery dataset: write DATASET or PROJECT.DATASET", o.Dataset)
	case o.MaxBytesBilled < 0:
		return fmt.Errorf("the cap on bytes billed is negative: %d", o.MaxBytesBilled)
	case o.RetryFor < 0:
		return fmt.Errorf("the time to retry BigQuery requests is negative: %s", o.RetryFor)
	}
	return nil
}

// conn is a client with valid options whose defaults are filled in.
type conn struct {
	Options
	client *bq.Client
}

func connect(ctx context.Context, o Options) (*conn, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	o.MaxBytesBilled = cmp.Or(o.MaxBytesBilled, DefaultMaxBytesBilled)
	o.RetryFor = cmp.Or(o.RetryFor, defaultRetryFor)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	opts := slices.Clone(o.ClientOptions)
	if o.Endpoint != "" {
		opts = append(opts, option.WithEndpoint(o.Endpoint), option.WithoutAuthentication())
	}
	// The client refreshes its credentials under this context, long after Open has returned.
	client, err := bq.NewClient(context.WithoutCancel(ctx), o.Project, opts...)
	if err != nil {
		return nil, fmt.Errorf("connect to BigQuery: %w", err)
	}
	client.Location = o.Location
	return &conn{Options: o, client: client}, nil
}

func (c *conn) query() *bq.Query {
	q := c.client.Query(c.SQL)
	q.MaxBytesBilled = c.MaxBytesBilled
	q.DisableQueryCache = true // a cached result may be about to expire
	if UsesTenant(c.SQL) {
		var tenant any = c.Tenant
		if !utf8.ValidString(c.Tenant) {
			tenant = []byte(c.Tenant)
		}
		q.Parameters = []bq.QueryParameter{{Name: "tenant", Value: tenant}}
	}
	return q
}

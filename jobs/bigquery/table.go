package bigquery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	bq "cloud.google.com/go/bigquery"

	"github.com/btmigrate/btmigrate/jobs"
)

// Lifetime is how long a key list's table is kept. A job that reads it in the second half of that time
// starts it afresh.
const Lifetime = 30 * 24 * time.Hour

const (
	defaultDatasetPrefix = "btmigrate_keys_"
	// renewalPause is the least time between two tries at renewing a table.
	renewalPause = time.Hour
)

// datasetSyntax is DATASET or PROJECT.DATASET. A project's id may start with a domain.
var datasetSyntax = regexp.MustCompile(`^(?:([a-z0-9][a-z0-9.:-]*)\.)?(\w+)$`)

// chooseDataset returns the dataset for the query's result, which it creates if need be. It returns nil if
// the result can only be anonymous: that of a script, or of an account that cannot have the default dataset.
func (c *conn) chooseDataset(ctx context.Context) (*bq.Dataset, error) {
	trial, err := c.dryRun(ctx)
	if err != nil {
		return nil, err
	}
	c.Location = cmp.Or(c.Location, trial.Location(), "US")
	c.client.Location = c.Location
	dataset := c.client.Dataset(defaultDatasetPrefix + strings.ReplaceAll(strings.ToLower(c.Location), "-", "_"))
	if m := datasetSyntax.FindStringSubmatch(c.Dataset); m != nil {
		dataset = c.client.DatasetInProject(cmp.Or(m[1], c.Project), m[2])
	}
	err = errScript
	if !isScript(trial) {
		err = c.ensure(ctx, dataset)
	}
	refused := errors.Is(err, errScript) || hasCode(err, http.StatusForbidden) || hasCode(err, http.StatusNotFound)
	if refused && c.Dataset == "" {
		c.Logger.WarnContext(ctx, "the key list cannot be kept in a table, so it lasts a day, holds 10 GB at most, "+
			"and only this account can resume the job", "error", err)
		return nil, nil
	}
	return dataset, err
}

var errScript = errors.New("BigQuery cannot write a script's result to a table: make the query a single SELECT")

func isScript(trial *bq.Job) bool {
	status := trial.LastStatus()
	if status == nil || status.Statistics == nil {
		return false
	}
	details, ok := status.Statistics.Details.(*bq.QueryStatistics)
	return ok && details.StatementType == "SCRIPT"
}

// ensure creates a dataset unless it exists.
func (c *conn) ensure(ctx context.Context, dataset *bq.Dataset) error {
	name := dataset.ProjectID + "." + dataset.DatasetID
	found, err := bounded(ctx, c, dataset.Metadata)
	switch {
	case err == nil && !strings.EqualFold(found.Location, c.Location):
		return fmt.Errorf("the BigQuery dataset %s is in %s, and the query runs in %s: name a dataset there",
			name, found.Location, c.Location)
	case hasCode(err, http.StatusNotFound):
		_, err = bounded(ctx, c, func(ctx context.Context) (any, error) {
			return nil, dataset.Create(ctx, &bq.DatasetMetadata{
				Location: c.Location, DefaultTableExpiration: Lifetime, Description: "Key lists of btmigrate's jobs",
			})
		})
	}
	if err != nil && !hasCode(err, http.StatusConflict) {
		return fmt.Errorf("find or create the BigQuery dataset %s: %w", name, err)
	}
	return nil
}

// keptTable is the table that holds a result.
type keptTable struct {
	table  *bq.Table
	schema bq.Schema

	mu             sync.Mutex
	expires, tried time.Time
}

func (t *keptTable) name() string {
	return t.table.ProjectID + "." + t.table.DatasetID + "." + t.table.TableID
}

// tableResult returns the result in a table, or [jobs.ErrKeyListExpired] if there is no such table.
func (c *conn) tableResult(ctx context.Context, table *bq.Table) (*result, error) {
	res := &result{conn: c, kept: &keptTable{table: table}, jobID: table.TableID}
	found, err := bounded(ctx, c, func(ctx context.Context) (*bq.TableMetadata, error) { return table.Metadata(ctx) })
	if err != nil {
		return nil, res.readError(err)
	}
	if err := checkSchema(found.Schema); err != nil {
		return nil, err
	}
	res.rows = int64(found.NumRows)
	res.location = found.Location
	res.kept.schema = found.Schema
	res.kept.expires = found.ExpirationTime
	res.kept.renew(ctx, c)
	return res, nil
}

// renew sets the table's expiry, if it has none or that is near. An account that may only read the table
// can still use it until then, so a failure stops nothing.
func (t *keptTable) renew(ctx context.Context, c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if t.expires.Sub(now) > Lifetime/2 || now.Sub(t.tried) < renewalPause {
		return
	}
	t.tried = now
	update := bq.TableMetadataToUpdate{ExpirationTime: now.Add(Lifetime)}
	_, err := bounded(ctx, c, func(ctx context.Context) (*bq.TableMetadata, error) {
		return t.table.Update(ctx, update, "")
	})
	if err != nil {
		c.Logger.WarnContext(ctx, "the expiry of the key list's table could not be set", "table", t.name(), "error", err)
		return
	}
	t.expires = update.ExpirationTime
}

func (t *keptTable) read(ctx context.Context, c *conn) *bq.RowIterator {
	t.renew(ctx, c)
	it := t.table.Read(ctx)
	it.Schema = t.schema // or it would be fetched again
	return it
}

func (t *keptTable) readError(err error) error {
	if hasCode(err, http.StatusNotFound) {
		return fmt.Errorf("%w: the BigQuery table %s is gone", jobs.ErrKeyListExpired, t.name())
	}
	return fmt.Errorf("read the BigQuery table %s: %w", t.name(), err)
}

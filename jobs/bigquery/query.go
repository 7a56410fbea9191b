package bigquery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	bq "cloud.google.com/go/bigquery"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/jobs"
)

const stateVersion = 1

// Query returns the list of the keys in a query's first column, which is STRING or BYTES.
//
// Opening it with a state never runs the query, and needs only the right to read the list's table. Once
// BigQuery has dropped that, opening and reading fail with [jobs.ErrKeyListExpired].
func Query(o Options) jobs.KeyList { return source{o} }

type source struct{ options Options }

type state struct {
	Version  int    `json:"version"`
	List     string `json:"list"`
	Job      string `json:"job"`
	Location string `json:"location"`
	Rows     int64  `json:"rows"`
	// Project and Dataset say where the job's table is, unless its result is anonymous. A release that does
	// not know them reads the same rows through the job.
	Project string `json:"project,omitempty"`
	Dataset string `json:"dataset,omitempty"`
}

func (s source) ID() string { return s.options.id() }

func (s source) Open(ctx context.Context, saved []byte) (jobs.KeyReader, error) {
	c, err := connect(ctx, s.options)
	if err != nil {
		return nil, err
	}
	r, err := c.open(ctx, saved)
	if err != nil {
		return nil, errors.Join(err, c.client.Close())
	}
	return r, nil
}

func (c *conn) open(ctx context.Context, saved []byte) (r *reader, err error) {
	r = new(reader)
	if len(saved) == 0 {
		r.result, err = c.begin(ctx)
	} else {
		r.result, err = c.resume(ctx, saved)
	}
	if err != nil {
		return nil, err
	}
	s := state{Version: stateVersion, List: c.id(), Job: r.jobID, Location: r.location, Rows: r.rows}
	if r.kept != nil {
		s.Project = r.kept.table.ProjectID
		s.Dataset = r.kept.table.DatasetID
	}
	r.state, err = json.Marshal(s)
	return r, err
}

func (c *conn) begin(ctx context.Context) (*result, error) {
	dataset, err := c.chooseDataset(ctx)
	if err != nil {
		return nil, err
	}
	return c.run(ctx, dataset)
}

func (c *conn) resume(ctx context.Context, saved []byte) (*result, error) {
	var s state
	if err := json.Unmarshal(saved, &s); err != nil {
		return nil, fmt.Errorf("read the key list's state: %w", err)
	}
	if s.Version != stateVersion {
		return nil, fmt.Errorf("the key list's state has version %d, and this build reads version %d",
			s.Version, stateVersion)
	}
	if s.List != c.id() {
		return nil, keylist.ErrOtherList
	}
	res, err := c.saved(ctx, s)
	if err != nil {
		return nil, err
	}
	return res, checkUnchanged(s.Rows, res.rows)
}

func (c *conn) saved(ctx context.Context, s state) (*result, error) {
	if s.Dataset != "" {
		return c.tableResult(ctx, c.client.DatasetInProject(s.Project, s.Dataset).Table(s.Job))
	}
	job, err := c.find(ctx, s.Job, s.Location)
	if err != nil {
		return nil, jobError(s.Job, err)
	}
	return c.anonymousResult(ctx, job)
}

type reader struct {
	*result
	state []byte
}

func (r *reader) Len() int64    { return r.rows }
func (r *reader) State() []byte { return r.state }
func (r *reader) Close() error  { return r.conn.client.Close() }

func (r *reader) Read(ctx context.Context, from, to int64, yield func(string) error) error {
	return r.each(ctx, from, to, func(i int64, key string, _ []bq.Value) error {
		if err := keylist.CheckKey(key); err != nil {
			return rowError(i, err)
		}
		return yield(key)
	})
}

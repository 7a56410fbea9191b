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
// Opening it with a state never runs the query. Once BigQuery has dropped the result, that and any
// read fail with [jobs.ErrKeyListExpired].
func Query(o Options) jobs.KeyList { return source{o} }

type source struct{ options Options }

type state struct {
	Version  int    `json:"version"`
	List     string `json:"list"`
	Job      string `json:"job"`
	Location string `json:"location"`
	Rows     int64  `json:"rows"`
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
		r.result, err = c.run(ctx)
	} else {
		r.result, err = c.resume(ctx, saved)
	}
	if err != nil {
		return nil, err
	}
	r.state, err = json.Marshal(state{
		Version: stateVersion, List: c.id(), Job: r.job.ID(), Location: r.job.Location(), Rows: r.rows,
	})
	return r, err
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
	job, err := c.find(ctx, s.Job, s.Location)
	if err != nil {
		return nil, readError(s.Job, err)
	}
	res, err := c.result(ctx, job)
	if err != nil {
		return nil, err
	}
	return res, checkUnchanged(s.Rows, res.rows)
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

package bigquery

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	bq "cloud.google.com/go/bigquery"
	"google.golang.org/api/iterator"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/jobs"
)

// pageRows is how many rows a request asks for. BigQuery ends a page at about 10 MB.
const pageRows = 100_000

// result is the output of a finished job.
type result struct {
	conn            *conn
	jobID, location string
	rows            int64
	// It is either kept in a table, or read through its job.
	kept *keptTable
	job  *bq.Job
}

func (c *conn) anonymousResult(ctx context.Context, job *bq.Job) (*result, error) {
	it, err := bounded(ctx, c, job.Read)
	if err != nil {
		return nil, jobError(job.ID(), err)
	}
	if err := checkSchema(it.Schema); err != nil {
		return nil, err
	}
	return &result{conn: c, job: job, jobID: job.ID(), location: job.Location(), rows: int64(it.TotalRows)}, nil
}

func checkSchema(schema bq.Schema) error {
	if len(schema) == 0 {
		return errors.New("the BigQuery query returns no columns: it must be a SELECT")
	}
	first := schema[0]
	if first.Repeated {
		return fmt.Errorf("the query's first column, %q, is an ARRAY: UNNEST it", first.Name)
	}
	if first.Type != bq.StringFieldType && first.Type != bq.BytesFieldType {
		return fmt.Errorf("the query's first column, %q, is %s: CAST it to STRING or BYTES", first.Name, first.Type)
	}
	return nil
}

func (r *result) readError(err error) error {
	if r.kept != nil {
		return r.kept.readError(err)
	}
	return jobError(r.jobID, err)
}

func jobError(job string, err error) error {
	if hasCode(err, http.StatusNotFound) {
		return fmt.Errorf("%w: BigQuery keeps an anonymous result for about 24 hours, and that of job %s is gone",
			jobs.ErrKeyListExpired, job)
	}
	return fmt.Errorf("read the result of BigQuery job %s: %w", job, err)
}

// each visits the rows at [from, to), a page at a time, with each row's first column as text.
func (r *result) each(
	ctx context.Context, from, to int64, visit func(i int64, first string, rest []bq.Value) error,
) error {
	if err := keylist.CheckRange(from, to, r.rows); err != nil || from == to {
		return err
	}
	// The iterator keeps this context for every page, so it cannot carry a deadline.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	it, err := r.open(ctx, cancel)
	if err != nil {
		return r.readError(err)
	}
	it.StartIndex = uint64(from)
	for i := from; i < to; i++ {
		var row []bq.Value
		if it.PageInfo().Remaining() > 0 {
			err = r.next(ctx, it, &row)
		} else {
			it.PageInfo().MaxSize = int(min(pageRows, to-i))
			err = r.conn.watch(ctx, cancel, func() error { return r.next(ctx, it, &row) })
		}
		if err != nil {
			return r.readError(err)
		}
		first, err := text(row[0])
		if err != nil {
			return rowError(i, err)
		}
		if err := visit(i, first, row[1:]); err != nil {
			return err
		}
	}
	return nil
}

func (r *result) open(ctx context.Context, cancel context.CancelCauseFunc) (it *bq.RowIterator, err error) {
	if r.kept != nil {
		return r.kept.read(ctx, r.conn), nil
	}
	err = r.conn.watch(ctx, cancel, func() (err error) {
		it, err = r.job.Read(ctx)
		return err
	})
	return it, err
}

func (r *result) next(ctx context.Context, it *bq.RowIterator, row *[]bq.Value) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := it.Next(row)
	if errors.Is(err, iterator.Done) {
		return fmt.Errorf("it ended short of its %d rows", r.rows)
	}
	if err != nil {
		return err
	}
	return checkUnchanged(r.rows, int64(it.TotalRows))
}

func checkUnchanged(had, has int64) error {
	if had != has {
		return fmt.Errorf("%w: the result had %d rows and now has %d", jobs.ErrKeyListExpired, had, has)
	}
	return nil
}

func text(v bq.Value) (string, error) {
	switch v := v.(type) {
	case string:
		return v, nil
	case []byte:
		return string(v), nil
	}
	return "", errors.New("the first column is NULL: leave such rows out with IS NOT NULL")
}

func rowError(index int64, err error) error {
	return fmt.Errorf("row %d of the BigQuery result: %w", index+1, err)
}

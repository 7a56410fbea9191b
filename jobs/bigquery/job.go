package bigquery

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	bq "cloud.google.com/go/bigquery"
	"github.com/cenkalti/backoff/v5"
	"github.com/dustin/go-humanize"
	"google.golang.org/api/googleapi"

	"github.com/btmigrate/btmigrate/jobs"
)

const (
	maxRuns     = 3    // of a query that fails through BigQuery's fault, in one call
	maxAttempts = 1000 // job ids under one JobKey
)

// DryRun checks a query free of charge and returns the bytes that it would process. If they are
// more than MaxBytesBilled, it returns them together with an error.
func DryRun(ctx context.Context, o Options) (bytes int64, err error) {
	c, err := connect(ctx, o)
	if err != nil {
		return 0, err
	}
	defer c.client.Close()
	job, err := c.dryRun(ctx)
	if err != nil {
		return 0, err
	}
	status := job.LastStatus()
	if status == nil || status.Statistics == nil {
		return 0, errors.New("the dry run of the BigQuery query gave no estimate")
	}
	bytes = status.Statistics.TotalBytesProcessed
	if bytes > c.MaxBytesBilled {
		return bytes, fmt.Errorf("the BigQuery query would process %s, over the cap of %s billed: narrow it or raise the cap",
			humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(c.MaxBytesBilled)))
	}
	// A script has no schema until it has run.
	if details, ok := status.Statistics.Details.(*bq.QueryStatistics); ok && len(details.Schema) > 0 {
		return bytes, checkSchema(details.Schema)
	}
	return bytes, nil
}

func (c *conn) dryRun(ctx context.Context) (*bq.Job, error) {
	q := c.query()
	q.DryRun = true
	job, err := bounded(ctx, c, q.Run)
	if err != nil {
		return nil, fmt.Errorf("dry run of the BigQuery query: %w", err)
	}
	return job, nil
}

// run returns the query's result, and starts a job only if there is none to share. A job keeps its
// id when it fails or expires, so ids end in an attempt number. Every process counts from zero and
// passes the same dead jobs, which brings all of them to the same live one.
//
// With a dataset, each job writes to a table of its own name. Whoever finds that needs no sight of the job.
func (c *conn) run(ctx context.Context, dataset *bq.Dataset) (*result, error) {
	identity := []string{cmp.Or(c.JobKey, rand.Text()), c.id()}
	if dataset != nil {
		identity = append(identity, dataset.ProjectID, dataset.DatasetID)
	}
	prefix := "btmigrate_" + digest(identity...)
	runs := 0
	for attempt := range maxAttempts {
		id := fmt.Sprintf("%s_%d", prefix, attempt)
		var table *bq.Table
		if dataset != nil {
			table = dataset.Table(id)
			if res, err := c.tableResult(ctx, table); !errors.Is(err, jobs.ErrKeyListExpired) {
				return res, err
			}
		}
		job, past, err := c.start(ctx, id, table)
		if errors.Is(err, errOthersJob) {
			continue
		}
		if err != nil {
			return nil, err
		}
		status, err := c.wait(ctx, job)
		if err != nil {
			return nil, fmt.Errorf("wait for BigQuery job %s: %w", job.ID(), err)
		}
		if failure := status.Err(); failure != nil {
			if past {
				continue
			}
			runs++
			if runs < maxRuns && transient(failure) {
				continue
			}
			return nil, fmt.Errorf("BigQuery job %s failed: %w", job.ID(), failure)
		}
		res, err := c.resultOf(ctx, job, table)
		if !past || !errors.Is(err, jobs.ErrKeyListExpired) {
			return res, err
		}
	}
	return nil, fmt.Errorf("all %d BigQuery jobs %s_* have failed or expired: start a new job", maxAttempts, prefix)
}

func (c *conn) resultOf(ctx context.Context, job *bq.Job, table *bq.Table) (*result, error) {
	if table != nil {
		return c.tableResult(ctx, table)
	}
	return c.anonymousResult(ctx, job)
}

var errOthersJob = errors.New("the job is another account's")

// start creates the job, or finds it if its id is taken: by another process, or by a request of our
// own whose reply was lost. It reports whether the job was found already ended.
func (c *conn) start(ctx context.Context, id string, table *bq.Table) (job *bq.Job, past bool, err error) {
	q := c.query()
	q.JobID = id
	q.Dst = table
	job, err = bounded(ctx, c, q.Run)
	if err == nil {
		return job, false, nil
	}
	if !hasCode(err, http.StatusConflict) {
		return nil, false, fmt.Errorf("start the BigQuery query: %w", err)
	}
	job, err = c.find(ctx, id, c.Location)
	if hasCode(err, http.StatusForbidden) {
		return nil, false, errOthersJob
	}
	if hasCode(err, http.StatusNotFound) {
		return nil, false, fmt.Errorf("BigQuery job %s exists in another location; give the location of the data: %w",
			id, err)
	}
	if err != nil {
		return nil, false, fmt.Errorf("find BigQuery job %s: %w", id, err)
	}
	return job, done(job.LastStatus()), nil
}

func (c *conn) find(ctx context.Context, id, location string) (*bq.Job, error) {
	return bounded(ctx, c, func(ctx context.Context) (*bq.Job, error) {
		return c.client.JobFromIDLocation(ctx, id, location)
	})
}

var errRunning = errors.New("the job is still running")

// wait polls by itself, because Job.Wait cannot tell a long query from an outage.
func (c *conn) wait(ctx context.Context, job *bq.Job) (*bq.JobStatus, error) {
	if status := job.LastStatus(); done(status) {
		return status, nil
	}
	pace := &backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, Multiplier: 1.5, MaxInterval: 5 * time.Second,
	}
	return backoff.Retry(ctx, func() (*bq.JobStatus, error) {
		status, err := bounded(ctx, c, job.Status)
		if err == nil && !done(status) {
			return nil, errRunning
		}
		return status, backoff.Permanent(err)
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0))
}

func done(status *bq.JobStatus) bool { return status != nil && status.Done() }

func transient(failure error) bool {
	var e *bq.Error
	return errors.As(failure, &e) &&
		slices.Contains([]string{"backendError", "internalError", "jobBackendError", "jobInternalError"}, e.Reason)
}

func hasCode(err error, code int) bool {
	var e *googleapi.Error
	return errors.As(err, &e) && e.Code == code
}

// bounded makes one request. Left alone, the client retries it until the context ends.
func bounded[T any](ctx context.Context, c *conn, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var value T
	err := c.watch(ctx, cancel, func() (err error) {
		value, err = request(ctx)
		return err
	})
	return value, err
}

// ErrUnavailable means that a request was given up after RetryFor.
var ErrUnavailable = errors.New("BigQuery is not answering")

// watch cancels ctx if a request that runs under it takes longer than RetryFor. The error then
// wraps no context error, so that callers do not take an outage for their own cancellation.
func (c *conn) watch(ctx context.Context, cancel context.CancelCauseFunc, request func() error) error {
	timer := time.AfterFunc(c.RetryFor, func() { cancel(ErrUnavailable) })
	defer timer.Stop()
	err := request()
	if err != nil && errors.Is(context.Cause(ctx), ErrUnavailable) {
		return fmt.Errorf("%w: gave up after %s: %s", ErrUnavailable, c.RetryFor, err.Error())
	}
	return err
}

// Package beamrun runs a job's workers through Apache Beam, on Prism or on Dataflow.
//
// Beam only provides the processes. Each element of the pipeline runs the job just as a local
// migratectl would, until it ends. Shards, checkpoints and brakes stay in the control
// table, so a job can move between runners, or use several at once, and a retried element resumes.
//
// The launcher and its workers talk through the control table too: see [ticket].
package beamrun

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
	"github.com/btmigrate/btmigrate/metrics"
)

// Runners returns the runners by name.
func Runners() map[string]task.Runner {
	return map[string]task.Runner{"prism": runOnPrism, "dataflow": runOnDataflow}
}

// IsWorker reports whether a process was started with args by Beam's container, to be a worker.
func IsWorker(args []string) bool { return len(args) > 0 && args[0] == "--worker=true" }

// Serve makes this process a Beam worker for the rest of its life.
func Serve() {
	flag.Parse()
	beam.Init()
}

// submit runs a pipeline, and returns when it has ended. Once ctx has ended, the job is over or the
// workers have been told to stop, and the pipeline is of no more use.
type submit func(ctx context.Context, o order) error

// launch has workers run t, and reports their progress.
func launch(ctx context.Context, cfg config.Config, t task.Task, run submit) (_ jobs.Result, err error) {
	c, err := control.Open(ctx, cfg)
	if err != nil {
		return jobs.Result{}, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	// Starting workers takes minutes, so find out here whether the log allows the job, or needs it.
	if outcome, err := rehearse(ctx, cfg, t); err != nil || !outcome.Ran {
		return outcome, err
	}
	o, err := issue(ctx, c, t)
	if err != nil {
		return jobs.Result{}, err
	}
	withdraw := sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cfg.LiveTiming().WriteTimeout)
		defer cancel()
		if err := c.Delete(ctx, o.Ticket); err != nil {
			cfg.Logger.ErrorContext(ctx, "the workers could not be told to stop", "error", err)
		}
	})
	defer withdraw()
	defer context.AfterFunc(ctx, withdraw)()

	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	sofar := jobs.Result{}
	watcher.Go(func() { sofar = watch(watching, c, o, t) })
	running, finished := context.WithCancel(ctx)
	defer finished()
	watcher.Go(func() {
		defer finished()
		awaitEnd(watching, c, o)
	})
	err = run(running, o)
	stop()
	watcher.Wait()

	if ctx.Err() != nil {
		return sofar, ctx.Err()
	}
	var tk ticket
	readErr := throughOutages(ctx, cfg, func() (err error) {
		tk, _, err = readTicket(ctx, c, o.Ticket)
		return err
	})
	switch {
	case tk.End != nil:
		return tk.End.Outcome.result(t.Kind), tk.End.err()
	case err == nil && readErr == nil:
		err = errors.New("the pipeline ended before the job did")
	}
	return sofar, errors.Join(err, readErr)
}

// awaitEnd returns when a worker has written on the ticket how the job ended, the ticket is withdrawn, or ctx ends.
func awaitEnd(ctx context.Context, c *control.Control, o order) {
	for bt.Sleep(ctx, interval.BeamLook(c.Config().LiveTiming())) == nil {
		if tk, rec, err := readTicket(ctx, c, o.Ticket); err == nil && (tk.End != nil || rec.Version == "") {
			return
		}
	}
}

// rehearse runs t over no rows, writing nothing.
func rehearse(ctx context.Context, cfg config.Config, t task.Task) (jobs.Result, error) {
	t.DryRun = true
	t.Query = bigquery.Options{}
	t.Sample = 0
	t.Keys = jobs.Keys()
	t.OnProgress = nil
	t.OnDifference = nil
	cfg.Logger = nil
	outcome, err := task.Run(ctx, cfg, t)
	outcome.Ran = outcome.Ran && err == nil
	return outcome, err
}

// watch follows the job in the control table until ctx ends, and returns how far it had come.
func watch(ctx context.Context, c *control.Control, o order, t task.Task) (sofar jobs.Result) {
	cfg := c.Config()
	tags := []metrics.Tag{{Key: metrics.TagMigration, Value: cfg.Name}, {Key: metrics.TagJob, Value: string(t.Kind)}}
	var first job.Status
	var firstAt, logged time.Time
	for bt.Sleep(ctx, interval.BeamLook(cfg.LiveTiming())) == nil {
		list, err := job.List(ctx, c)
		if err != nil && ctx.Err() == nil {
			cfg.Logger.WarnContext(ctx, "the job's progress could not be read", "error", err)
		}
		i := slices.IndexFunc(list, func(s job.Status) bool {
			return t.Matches(s) && (s.State == job.Running || s.State == job.Paused)
		})
		if i < 0 {
			continue
		}
		if firstAt.IsZero() {
			first = list[i]
			firstAt = time.Now()
			logged = time.Now()
		}
		p := progress(first, list[i], time.Since(firstAt))
		sofar = jobs.Result{Counts: p.Counts, Ran: true, Resumed: first.Under <= o.Seq}
		if t.OnProgress != nil {
			t.OnProgress(p)
		}
		cfg.Metrics.Gauge(metrics.JobProgress, p.Fraction, tags...)
		cfg.Metrics.Gauge(metrics.JobHeartbeat, 1, tags...)
		if time.Since(logged) >= cfg.LiveTiming().Lease {
			logged = time.Now()
			job.LogProgress(ctx, cfg.Logger, "job", string(t.Kind), "rows", p.Rows, "bytes", p.Bytes,
				"percent", fmt.Sprintf("%.1f", 100*p.Fraction), "eta", p.ETA.Round(time.Second),
				"failed", p.Failed, "processes", list[i].Processes, "paused", p.Paused)
		}
	}
	return sofar
}

// progress averages over the time between two looks at a job.
func progress(first, now job.Status, elapsed time.Duration) jobs.Progress {
	p := jobs.Progress{Counts: now.Counts, Fraction: now.Fraction, Workers: now.Workers, Paused: now.State == job.Paused}
	if gained := now.Fraction - first.Fraction; gained > 0 {
		const longest = 100 * 365 * 24 * time.Hour
		p.RowsPerSecond = float64(now.Rows-first.Rows) / elapsed.Seconds()
		p.BytesPerSecond = float64(now.Bytes-first.Bytes) / elapsed.Seconds()
		p.ETA = time.Duration(min(float64(elapsed)*(1-now.Fraction)/gained, float64(longest)))
	}
	return p
}

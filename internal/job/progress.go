package job

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/metrics"
)

// meter turns counts into rates.
type meter struct {
	began, reported, logged time.Time
	firstFraction           float64
	last                    jobs.Progress
	weight                  float64 // of the samples in last's averages
}

// update averages over about one window, which must span several checkpoints of other processes.
func (m *meter) update(p jobs.Progress, window time.Duration) jobs.Progress {
	now := time.Now()
	p.RowsPerSecond = m.last.RowsPerSecond
	p.BytesPerSecond = m.last.BytesPerSecond
	if m.began.IsZero() {
		m.began = now
		m.logged = now
		m.firstFraction = p.Fraction
	} else if now.After(m.reported) {
		seconds := now.Sub(m.reported).Seconds()
		m.weight = m.weight*math.Exp(-seconds/window.Seconds()) + seconds
		p.RowsPerSecond += (float64(max(p.Rows-m.last.Rows, 0)) - seconds*p.RowsPerSecond) / m.weight
		p.BytesPerSecond += (float64(max(p.Bytes-m.last.Bytes, 0)) - seconds*p.BytesPerSecond) / m.weight
	}
	p.Fraction = max(p.Fraction, m.last.Fraction)
	if gained := p.Fraction - m.firstFraction; gained > 0 {
		const longest = 100 * 365 * 24 * time.Hour
		p.ETA = time.Duration(min(float64(now.Sub(m.began))*(1-p.Fraction)/gained, float64(longest)))
	}
	m.last = p
	m.reported = now
	return p
}

// report tells the caller, the metrics and the log how far the job has come, when each is due.
func (r *runner) report(ctx context.Context, final bool) {
	timing := r.job.Config.LiveTiming()
	if !final && time.Since(r.meter.reported) < timing.Poll {
		return
	}
	p := jobs.Progress{
		Counts: r.totals.counts, Fraction: r.totals.fraction(), Workers: r.totals.leased, Paused: r.brakes.Paused && !final,
	}
	p = r.meter.update(p, timing.Lease)
	if r.job.spec.OnProgress != nil {
		r.job.spec.OnProgress(p)
	}
	if !r.job.spec.DryRun {
		r.job.Config.Metrics.Gauge(metrics.JobProgress, p.Fraction, r.job.tags()...)
		r.job.Config.Metrics.Gauge(metrics.JobHeartbeat, 1, r.job.tags()...)
	}
	if !final && time.Since(r.meter.logged) >= timing.Lease {
		r.meter.logged = time.Now()
		LogProgress(ctx, r.job.Log, "rows", p.Rows, "bytes", p.Bytes, "scanned_bytes", p.ScannedBytes,
			"percent", math.Floor(1000*p.Fraction)/10,
			"rows_per_second", math.Round(p.RowsPerSecond), "eta", p.ETA.Round(time.Second),
			"failed", p.Failed, "workers", p.Workers, "paused", p.Paused)
		if rest := r.job.pacer.rest(); rest > 0 {
			r.job.Log.WarnContext(ctx, "backing off, as a table is slow or pushing back", "rest_per_batch", rest)
		}
	}
}

// ProgressDisplay is a log handler that shows progress in a way of its own, such as a bar.
type ProgressDisplay interface {
	slog.Handler
	ShowsProgress()
}

// LogProgress logs how far a job has come, unless the logger's handler is a [ProgressDisplay].
func LogProgress(ctx context.Context, logger *slog.Logger, attrs ...any) {
	if _, shown := logger.Handler().(ProgressDisplay); !shown {
		logger.InfoContext(ctx, "progress", attrs...)
	}
}

// takeScanned returns what this process has scanned since the last call. Any of its shards may count that.
func (j *Job) takeScanned() jobs.Counts {
	rows, bytes := j.scanned.Take()
	return jobs.Counts{Scanned: rows, ScannedBytes: bytes}
}

func (j *Job) tags() []metrics.Tag {
	return []metrics.Tag{
		{Key: metrics.TagMigration, Value: j.Config.Name}, {Key: metrics.TagJob, Value: string(j.spec.Kind)},
	}
}

func (j *Job) metric(name string, n int64) {
	if n != 0 && !j.spec.DryRun {
		j.Config.Metrics.Count(name, n, j.tags()...)
	}
}

func (j *Job) logEnd(ctx context.Context, s jobs.Result, err error) {
	level, what := slog.LevelInfo, "job ended"
	attrs := []any{
		"rows", s.Rows, "bytes", s.Bytes, "scanned", s.Scanned, "scanned_bytes", s.ScannedBytes,
		"excluded", s.Excluded, "unfit", s.Unfit, "failed", s.Failed,
	}
	switch {
	case errors.Is(err, errMovedOn):
		level = slog.LevelWarn
		what = "job replaced"
	case err != nil && ctx.Err() != nil:
		level = slog.LevelWarn
		what = "job stopped; the same command resumes it"
	case err != nil:
		level = slog.LevelError
		what = "job failed"
		attrs = append(attrs, "error", err)
	}
	j.Log.Log(ctx, level, what, attrs...)
}

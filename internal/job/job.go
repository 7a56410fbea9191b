// Package job runs long scans that any number of processes can share, slow down, kill and resume.
//
// A job is named by its command, and belongs to the log entry that it began under. Its key space is
// cut into shards, each a record of the control table that one worker leases by compare-and-set. A
// shard's checkpoint passes a row only when the row is durably dealt with, and dealing with a row
// twice does no harm, so the leases save work but nothing rests on them. What a job may write is
// decided by the log alone: see [Job.Cares].
package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/seek"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// LevelPage is the log level for what somebody should look at now. Error is for what failed, and
// Warn for what can wait.
const LevelPage = tables.LevelPage

// errMovedOn means that the job was replaced, so that the command must be looked at afresh.
var errMovedOn = errors.New("the job has been replaced")

// Spec is what one kind of job brings to the engine.
type Spec struct {
	Kind jobs.Kind
	// Mode tells apart jobs of one kind that must not share checkpoints.
	Mode string
	jobs.Options

	// Check refuses a job that the log does not allow. It returns false if nothing is left to do.
	Check func(cfg config.Config, state *log.State, names []string) (needed bool, err error)
	// Ranges returns the keys to scan on each side, as [row.Merge] leaves them. The same job must
	// always get the same answer.
	Ranges func(*Job) (source, target []row.Range)
	// Omit, if set, returns tenants whose keys a job of [tenants.Everyone] need not read, now or later.
	Omit func(state *log.State, names []string) []string
	// Validate, if set, looks at a sample of the source's rows before a job is created.
	Validate func(*Job, []row.Row) error
	// Prepare, if set, must have succeeded once before any piece is worked on.
	Prepare func(context.Context, *Job) error
	// LastKey, if set, returns the last source key in ranges that only the target may have.
	LastKey func(ctx context.Context, j *Job, ranges []row.Range) (string, error)
	// NewWorker returns the function that works through pieces. One goroutine calls it.
	NewWorker func(*Job) func(context.Context, *Piece) error
	// Conclude, if set, draws the consequences once every shard is done, and returns the tenants that
	// got what the job was for. It may be called again after a crash.
	Conclude func(context.Context, *Job, *Findings) (achieved []string, err error)
}

// Job is one process's part in a job.
type Job struct {
	Config config.Config
	// The parts of the protocol that jobs work with. Member is set once the job has begun.
	Tables   *tables.Tables
	Mapper   *mapper.Mapper
	Reader   *reader.Reader
	Comparer *compare.Comparer
	Marks    *marks.Store
	Member   *protocol.Member

	// Names are the job's tenants, sorted.
	Names []string
	// Under is the log entry that the job began under, and AsOf its fixed time.
	Under int64
	AsOf  time.Time
	Log   *slog.Logger

	migration *protocol.Migration
	spec      Spec
	id        string // of the command
	owner     string // this process, in leases
	store     store
	round     int
	partition partition
	ranges    map[Side][]row.Range
	seekers   map[Side]*seek.Seeker
	scanned   bt.Meter // what this process has read, and no shard has counted yet
	list      jobs.KeyReader
	pacer     *pacer
	failures  atomic.Int64 // keys that have failed in this process
}

// Notes are what a job has noted about rows, by topic. A topic lists up to [MaxListed].
type Notes map[string][]jobs.Finding

// Run starts, joins or resumes the job, and returns when it has ended or this process must stop. The
// result's Complete lists the tenants that have what the job was for, whatever its kind.
func Run(ctx context.Context, cfg config.Config, spec Spec) (jobs.Result, Notes, error) {
	cfg, err := cfg.Resolved()
	if err != nil {
		return jobs.Result{}, nil, err
	}
	spec.Options, err = resolved(spec.Options)
	if err != nil {
		return jobs.Result{}, nil, err
	}
	for began := time.Now(); ; {
		res, notes, err := attempt(ctx, cfg, spec)
		if errors.Is(err, errMovedOn) {
			continue
		}
		res.Elapsed = time.Since(began)
		if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err)
		}
		return res, notes, err
	}
}

func attempt(ctx context.Context, cfg config.Config, spec Spec) (jobs.Result, Notes, error) {
	m, err := protocol.Open(ctx, cfg, tables.Batch)
	if err != nil {
		return jobs.Result{}, nil, err
	}
	cfg = m.Config
	j := &Job{
		Config: cfg, Tables: m.Tables, Mapper: m.Mapper, Reader: m.Reader, Comparer: m.Comparer, Marks: m.Marks,
		migration: m, Names: spec.Tenants, Log: cfg.Logger.With("job", string(spec.Kind)),
		spec: spec, id: spec.id(), owner: control.NewMemberID(), store: m.Tables.Control,
	}
	defer j.close(ctx)
	j.Tables.Source = j.Tables.Source.WithMeter(&j.scanned)
	j.Tables.Target = j.Tables.Target.WithMeter(&j.scanned)
	state, needed, err := j.check(ctx)
	if err != nil {
		return jobs.Result{}, nil, err
	}
	j.pacer = newPacer(spec, cfg.LiveTiming()) // the log has been read
	if !needed {
		return jobs.Result{Complete: spec.Tenants}, nil, nil
	}
	if spec.DryRun {
		j.store = newMemory()
		j.Member = m.Alone(state)
	}
	head, resumed, err := j.open(ctx)
	if err == nil {
		err = j.enter(ctx, head)
	}
	if err != nil {
		return jobs.Result{}, nil, err
	}
	j.Log.InfoContext(ctx, "job started", "tenants", len(j.Names),
		"entry", j.Under, "resumed", resumed, "dry_run", spec.DryRun)
	j.pacer.tablets = j.partition.Tablets
	head, err = newRunner(j).run(ctx)
	notes := head.notes()
	res := jobs.Result{
		Counts: head.Counts, Complete: head.Achieved, FailedKeys: notes[failedTopic],
		Ran: true, Resumed: resumed, Under: j.Under, AsOf: j.AsOf,
	}
	if err == nil && res.Failed > 0 {
		first := res.FailedKeys[0]
		err = fmt.Errorf("%w: %d in all, such as %q: %s; the same command retries them",
			jobs.ErrFailedKeys, res.Failed, first.Key, first.Reason)
	}
	j.logEnd(ctx, res, err)
	return res, notes, err
}

func (j *Job) check(ctx context.Context) (state *log.State, needed bool, err error) {
	for _, name := range j.Names {
		if err := j.Mapper.Tenants.Check(name); err != nil {
			return nil, false, fmt.Errorf("%w: %w", config.ErrInvalid, err)
		}
	}
	if state, err = j.migration.Load(ctx); err != nil {
		return nil, false, err
	}
	if err := j.Tables.Control.CheckLayout(state); err != nil {
		return nil, false, err
	}
	needed, err = j.spec.Check(j.Config, state, j.Names)
	if needed {
		j.findRanges(state)
	}
	return state, needed, err
}

// enter joins the migration. That comes after the job's entry, so that no view is older than it: in
// an older one a tenant could seem to have left a stage that it had yet to reach.
func (j *Job) enter(ctx context.Context, h head) (err error) {
	if j.spec.DryRun {
		return nil
	}
	rows, bytes := j.scanned.Take()
	if j.Member, err = j.migration.Join(ctx, j.owner, tenants.Worker, control.Hooks{}); err != nil {
		return err
	}
	j.scanned.Take() // the target's marker is no part of the job
	j.scanned.Add(rows, bytes)
	if h.Prepared || j.spec.Prepare == nil {
		return nil
	}
	if err := j.spec.Prepare(ctx, j); err != nil {
		return err
	}
	_, err = j.updateHead(ctx, func(h *head) { h.Prepared = true })
	return err
}

// close leaves the migration, and rides out an outage of the control table unless the caller is in a hurry.
func (j *Job) close(ctx context.Context) {
	patience := j.Config.LiveTiming().Settle() + j.Config.LiveTiming().WriteTimeout
	if ctx.Err() != nil {
		patience = min(patience, interval.ExitTimeout(j.Config.LiveTiming()))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if err := errors.Join(j.closeList(), j.migration.Close(ctx)); err != nil {
		j.Log.WarnContext(ctx, "the worker did not leave cleanly", "error", err)
	}
}

// afterwards returns a context for putting records in order, which outlasts ctx a little.
func (j *Job) afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), j.Config.LiveTiming().WriteTimeout)
}

// DryRun reports whether the job must write nothing.
func (j *Job) DryRun() bool { return j.spec.DryRun }

// Leased returns the log as a live member sees it. If the lease has run out, it waits a little for
// a renewal.
func (j *Job) Leased(ctx context.Context) (*log.State, error) {
	timing := j.Config.LiveTiming()
	for limit := time.Now().Add(timing.Lease); ; {
		look, err := j.Member.Lease.Look()
		switch {
		case err == nil && look.Outdated:
			return nil, j.Tables.Control.CheckLayout(look.State)
		case err == nil && !look.Cautious && j.Tables.Misrouted() == nil:
			return look.State, nil
		case time.Now().After(limit) && j.Tables.Misrouted() != nil:
			return nil, j.Tables.Misrouted()
		case time.Now().After(limit):
			return nil, fmt.Errorf("the control table is out of reach: %w", rowsync.ErrLapsed)
		}
		if err := bt.Sleep(ctx, interval.JobTick(timing)); err != nil {
			return nil, err
		}
	}
}

package dualwrite

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/scans"
	"github.com/btmigrate/btmigrate/internal/protocol/shadow"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// engine serves the table of one migration.
type engine struct {
	cfg       config.Config
	migration *protocol.Migration
	tables    *tables.Tables
	mapper    *mapper.Mapper
	reader    *reader.Reader
	member    *protocol.Member

	writer   *writer.Writer
	queue    *rowsync.Queue
	shadow   *shadow.Shadow
	observer *observe.Observer
	sink     *observe.Sink
	recorder *evidence.Recorder
	scans    *scans.Reporter
	rungs    *routing.Index
	health   routing.Health
	accesses accesses

	started atomic.Bool
	stop    context.CancelFunc
	running sync.WaitGroup
}

func openEngine(ctx context.Context, cfg config.Config) (*engine, error) {
	id := control.NewMemberID()
	sink := observe.NewSink(cfg.Metrics, id, cfg.Monitoring.TenantSeries)
	cfg.Metrics = sink
	m, err := protocol.Open(ctx, cfg, tables.Serving)
	if err != nil {
		return nil, err
	}
	if err := m.ServeApplication(ctx); err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	e := &engine{cfg: m.Config, sink: sink, migration: m, tables: m.Tables, mapper: m.Mapper, reader: m.Reader}
	e.recorder = evidence.NewRecorder(m.Tables.Control, id)
	e.observer = observe.New(&e.cfg, m.Mapper.Tenants, e.recorder)
	if e.scans, err = scans.NewReporter(e.cfg, m.Tables.Control); err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	e.queue = rowsync.NewQueue(&e.cfg, e.observer)
	e.rungs = routing.NewIndex(m.Mapper.Tenants, m.Tables.Control)
	e.accesses.configured = e.newAccess("")
	e.accesses.others.Store(&map[string]*access{})
	if cfg.Finished {
		e.member, err = m.Translate(ctx, follow.ForApplication)
	} else {
		e.member, err = m.Join(ctx, id, tenants.Proxy, control.Hooks{
			BeforeAck: e.beforeAck, Unreported: e.unreported, SyncLag: e.queue.Lag, Profiles: e.callerProfiles,
		})
	}
	if err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	if m.Tables.Control != nil {
		m.Tables.Control.WarnOfTimings(ctx)
	}
	e.shadow = shadow.New(m, e.member.Lease, e.recorder)
	e.writer = writer.New(writer.Parts{
		Tables: m.Tables, Mapper: m.Mapper, Marks: m.Marks, Lease: e.member.Lease, Syncer: e.member.Syncer,
		Queue: e.queue, Rungs: e.rungs, Health: &e.health, Observer: e.observer,
	})
	e.start(ctx)
	return e, nil
}

// start starts the engine's goroutines, which outlive ctx. What fails in one is tried again at its next
// turn, and the member logs an outage.
func (e *engine) start(ctx context.Context) {
	e.started.Store(true)
	ctx, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	e.shadow.Start(ctx)
	e.running.Go(func() { e.queue.Run(ctx, e.member.Syncer) })
	e.everyPoll(ctx, func(ctx context.Context) { _ = e.publish(ctx) })
	e.everyPoll(ctx, e.keepRecord)
	e.everyPoll(ctx, e.keepScans)
	e.everyPoll(ctx, e.tick)
	e.running.Go(func() { e.doChores(ctx) })
	e.running.Go(func() { e.shareSeries(ctx) })
}

func (e *engine) everyPoll(ctx context.Context, step func(context.Context)) {
	e.running.Go(func() {
		for bt.Sleep(ctx, e.cfg.LiveTiming().Poll) == nil {
			step(ctx)
		}
	})
}

func (e *engine) tick(context.Context) {
	e.queue.Release(time.Now())
	e.report()
}

func (e *engine) report() {
	e.observer.Report()
	lapsed := 0.0
	if e.member.Lease.View().Lapsed(time.Now()) || e.migration.Follower.Lapsed() {
		lapsed = 1
	}
	tags := e.observer.Tags()
	e.cfg.Metrics.Gauge(metrics.Cautious, lapsed, tags...)
	e.cfg.Metrics.Gauge(metrics.SyncLag, e.queue.Lag().Seconds(), tags...)
	e.cfg.Metrics.Gauge(metrics.SyncQueued, float64(e.queue.Queued()), tags...)
}

// publish sends the evidence that is due.
func (e *engine) publish(ctx context.Context) error { return e.flush(ctx, e.recorder.Flush) }

// beforeAck sends all that may shut a gate. No entry is acknowledged until it has, so that a gate checked
// after a move has heard the bad news of every request served before it.
func (e *engine) beforeAck(ctx context.Context) error { return e.flush(ctx, e.recorder.FlushBeforeAck) }

func (e *engine) flush(ctx context.Context, send func(context.Context, *control.View) error) error {
	if !e.started.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, interval.PublishTimeout(e.cfg.LiveTiming()))
	defer cancel()
	e.shadow.Confirm(ctx)
	return send(ctx, e.member.Lease.View())
}

func (e *engine) keepRecord(ctx context.Context) {
	if err := e.migration.Pairing.KeepRecord(ctx, e.member.Lease.View().State); err != nil && ctx.Err() == nil {
		e.observer.Warn("cannot tell the target where the log stands", "error", err)
		_ = bt.Sleep(ctx, interval.SlowRetry(e.cfg.LiveTiming())) // the caller checks ctx
	}
}

// reportScans records the kinds of range that are new, unless the control table may be on its way out.
func (e *engine) reportScans(ctx context.Context) error {
	if view := e.member.Lease.View(); view.Finished() || view.Aborted {
		return nil
	}
	return e.scans.Report(ctx)
}

func (e *engine) keepScans(ctx context.Context) {
	if err := e.reportScans(ctx); err != nil && ctx.Err() == nil {
		_ = bt.Sleep(ctx, interval.SlowRetry(e.cfg.LiveTiming())) // the caller checks ctx
	}
}

// look returns the view by which to route a read.
func (e *engine) look() (control.Look, error) {
	look, err := e.member.Lease.Look()
	if err == nil {
		err = e.rungs.CheckLayout(look)
	}
	return look, err
}

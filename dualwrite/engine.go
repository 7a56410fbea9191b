package dualwrite

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/internal/protocol/shadow"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// engine serves the table of one migration.
type engine struct {
	*mirror.Mirror
	recorder  *evidence.Recorder
	shadow    *shadow.Shadow
	syncer    *syncer
	counters  counters
	health    health
	rowQueues rowQueues
	stuckRows stuckRows

	census   atomic.Pointer[census]
	accesses accesses
	strays   sync.Map // tenants known to be marked as having strays

	started atomic.Bool
	stop    context.CancelFunc
	running sync.WaitGroup
}

func openEngine(ctx context.Context, cfg config.Config) (*engine, error) {
	m, err := mirror.Open(ctx, cfg, mirror.Serving)
	if err != nil {
		return nil, err
	}
	id := control.NewMemberID()
	e := &engine{Mirror: m, recorder: evidence.NewRecorder(m.Control, id)}
	e.shadow, e.syncer = shadow.New(m, e.recorder), newSyncer(e)
	e.accesses.configured = e.newAccess("")
	e.accesses.others.Store(&map[string]*access{})
	if cfg.Finished {
		err = m.Translate(ctx)
	} else {
		err = m.Join(ctx, id, tenants.Proxy, control.Hooks{
			BeforeAck: e.publish, Unreported: e.recorder.Unreported, SyncLag: e.syncer.lag, Profiles: e.callerProfiles,
		})
	}
	if err != nil {
		return nil, errors.Join(err, m.Close(ctx))
	}
	e.started.Store(true)
	ctx, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	e.shadow.Start(ctx)
	for range syncWorkers {
		e.running.Go(func() { e.syncer.work(ctx) })
	}
	// What fails is tried again at the next poll. The member logs an outage.
	e.every(ctx, cfg.Timing.Poll, func(ctx context.Context) { _ = e.publish(ctx) })
	e.every(ctx, cfg.Timing.Poll, e.keepRecord)
	e.every(ctx, cfg.Timing.Poll, e.tick)
	e.every(ctx, cfg.Timing.Settle()/2, e.drainJournal)
	return e, nil
}

func (e *engine) every(ctx context.Context, interval time.Duration, step func(context.Context)) {
	e.running.Go(func() {
		for bt.Sleep(ctx, interval) == nil {
			step(ctx)
		}
	})
}

func (e *engine) shutDown(ctx context.Context) error {
	e.syncer.drain(ctx)
	e.shadow.Close()
	e.stop()
	e.running.Wait()
	e.recorder.End()
	if e.publish(ctx) != nil && e.recorder.Unreported() {
		_ = bt.Do(ctx, e.Config.Timing.WriteTimeout, e.publish) // if it fails, leaving says so
	}
	e.report()
	return e.Close(ctx)
}

func (e *engine) tick(context.Context) {
	e.syncer.release(time.Now())
	e.report()
}

// publish sends the evidence. No entry is acknowledged until it has, so that a gate checked after a
// move has seen every request served before it.
func (e *engine) publish(ctx context.Context) error {
	if !e.started.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.Config.Timing.Lease/6)
	defer cancel()
	e.shadow.Confirm(ctx)
	return e.recorder.Flush(ctx)
}

func (e *engine) keepRecord(ctx context.Context) {
	if err := e.KeepRecord(ctx); err != nil && ctx.Err() == nil {
		e.warn(&e.counters.warnedRecord, "cannot tell the target where the log stands", "error", err)
		_ = bt.Sleep(ctx, e.Config.Timing.Lease/4) // the caller checks ctx
	}
}

// journalPass is how many rows of the journal a proxy takes on at a time.
const journalPass = 1000

// drainJournal clears entries whose own proxy has dropped them or died.
func (e *engine) drainJournal(ctx context.Context) {
	if !e.censusOf(e.Member.View().State).all.any(tenants.RungVerify, tenants.RungStrict) {
		return
	}
	for {
		drained, err := e.Drain(ctx, func(string) bool { return true }, journalPass)
		if err == nil || drained.Rows > 0 {
			e.Config.Metrics.Gauge(metrics.JournalDepth, float64(drained.Rows), e.tags()...)
		}
		if err != nil || drained.Rows < journalPass || drained.Unsettled > 0 {
			return
		}
	}
}

// look returns the view by which to route a read.
func (e *engine) look() (control.Look, error) {
	look, err := e.Member.Look()
	if err == nil {
		err = e.checkLayout(look)
	}
	return look, err
}

// checkLayout refuses to serve with an old layout once a tenant depends on the target, which can
// happen only if this proxy was evicted while alive.
func (e *engine) checkLayout(look control.Look) error {
	if look.Outdated && e.censusOf(look.State).all.any(tenants.RungVerify, tenants.RungFinished) {
		return mirror.Refusal(e.Control.CheckLayout(look.State))
	}
	return nil
}

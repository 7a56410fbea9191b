package dualwrite

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Close refuses new requests, deregisters, and closes the clients that it handed out. It takes under five seconds.
//
// Running writes get two of them, and then the background syncs a moment. A row that is left unsynced keeps its
// intent, and is read from the source until another member syncs it. A write whose outcome is unknown is not waited
// for: the proxy leaves as of the time when it can no longer land.
//
// If ctx ends first, or the control table is out of reach, Close returns an error and the migration treats the
// proxy as crashed: later moves take longer, and no write is lost.
func (p *Proxy) Close(ctx context.Context) error { return p.close(ctx, time.Now()) }

// close is Close for a shutdown that has begun already.
func (p *Proxy) close(ctx context.Context, began time.Time) error {
	if p.closed.Swap(true) {
		return nil
	}
	until(ctx, began.Add(interval.RequestsEnd), func(ctx context.Context) {
		for p.writing.Load() > 0 && ctx.Err() == nil {
			_ = bt.Sleep(ctx, interval.ShutdownCheck) // the loop checks ctx
		}
	})
	errs := make([]error, len(p.engines))
	var closing sync.WaitGroup
	for i, e := range p.engines {
		closing.Go(func() { errs[i] = e.shutDown(ctx, began) })
	}
	closing.Wait()
	p.mu.Lock()
	closers := p.closers
	p.closers = nil
	p.mu.Unlock()
	for _, closer := range closers {
		_ = closer() // the application may have closed its client already
	}
	return errors.Join(errs...)
}

func until(ctx context.Context, deadline time.Time, step func(context.Context)) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	step(ctx)
}

func (e *engine) shutDown(ctx context.Context, began time.Time) error {
	until(ctx, began.Add(interval.SyncsEnd), e.queue.Drain)
	e.shadow.Close()
	e.stop()
	until(ctx, began.Add(interval.EvidenceEnd), e.sendLastEvidence)
	e.report()
	ctx, cancel := context.WithDeadline(ctx, began.Add(interval.LeavingEnd))
	defer cancel()
	return e.migration.Close(ctx)
}

// sendLastEvidence stops the member. If a finding is left unsent, the member says so and stays registered.
func (e *engine) sendLastEvidence(ctx context.Context) {
	lease := e.member.Lease
	if e.shadow.Unconfirmed() { // a mismatch counts only once a later read of the log has borne it out
		lease.CatchUp(ctx)
	}
	lease.Stop()
	e.running.Wait()
	e.recorder.End()
	if e.publish(ctx) != nil && e.recorder.Unreported() {
		_ = bt.Do(ctx, e.cfg.LiveTiming().WriteTimeout, e.publish) // if it fails, leaving says so
	}
	_ = e.reportScans(ctx) // a batch job may be gone within a poll of its one scan; no gate depends on it
}

// unreported reports whether the proxy has seen something that may shut a gate, and cannot say so.
func (e *engine) unreported() bool {
	if !e.started.Load() {
		return false
	}
	stopped := e.member.Lease.Running().Err() != nil
	return e.recorder.Unreported() || (stopped && e.shadow.Unconfirmed())
}

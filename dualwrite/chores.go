package dualwrite

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// doChores prunes members and drains the journal, which any proxy can do for all. The more proxies there are, the
// longer each one pauses, so that a fleet of any size takes about 32 turns where a lone proxy takes one.
func (e *engine) doChores(ctx context.Context) {
	proxies := 1
	for bt.Sleep(ctx, interval.Chores(e.cfg.LiveTiming(), proxies)) == nil {
		if e.tables.Control == nil || e.member.Lease.View().Finished() {
			return
		}
		pruning, cancel := context.WithTimeout(ctx, e.cfg.LiveTiming().WriteTimeout)
		found, err := e.tables.Control.PruneSome(pruning)
		cancel()
		if err == nil {
			proxies = found
		}
		e.drainJournal(ctx)
	}
}

// drainJournal clears entries whose own proxy has dropped them or died.
func (e *engine) drainJournal(ctx context.Context) {
	state := e.member.Lease.View().State
	if state.CloseSeq != 0 || !e.rungs.At(state).All.Any(tenants.RungVerify, tenants.RungStopWrite) {
		return
	}
	err := e.member.Syncer.DrainShares(ctx, func(depth int) {
		e.cfg.Metrics.Gauge(metrics.JournalDepth, float64(depth), e.observer.Tags()...)
	})
	if err != nil && !bt.Transient(err) && ctx.Err() == nil {
		e.observer.Warn("cannot drain all of the journal", "error", err)
	}
}

// shareSeries keeps the proxy's share of the series that name a tenant in step with the fleet's size.
func (e *engine) shareSeries(ctx context.Context) {
	for e.tables.Control != nil && e.sink.NamesTenants() {
		counting, cancel := context.WithTimeout(ctx, e.cfg.LiveTiming().WriteTimeout)
		proxies, err := e.tables.Control.FleetSize(counting)
		cancel()
		if err == nil {
			e.sink.ShareAmong(proxies)
		}
		if bt.Sleep(ctx, interval.FleetCount(e.cfg.LiveTiming())) != nil {
			return
		}
	}
}

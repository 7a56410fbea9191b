package dualwrite

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

type op uint8

const (
	opRead op = iota
	opWrite
)

// side says which tables a request went to.
type side uint8

const (
	sideSource side = iota
	sideTarget
	sideBoth
)

var (
	opNames   = [...]string{opRead: "read", opWrite: "write"}
	sideNames = [...]string{sideSource: "source", sideTarget: "target", sideBoth: "both"}
)

// counters are added to on the request path, and handed to the sink once a poll.
type counters struct {
	requests                             [len(opNames)][len(routes)][len(sideNames)]atomic.Int64
	excluded                             [len(opNames)]atomic.Int64
	dirtyReads, journalled, syncsDropped atomic.Int64
	// When each kind of warning was last logged, in Unix seconds.
	warnedUnservable, warnedExcluded, warnedSync, warnedRecord atomic.Int64
}

func (e *engine) tags(pairs ...string) []metrics.Tag {
	tags := []metrics.Tag{{Key: metrics.TagMigration, Value: e.Config.Name}}
	for ; len(pairs) > 1; pairs = pairs[2:] {
		tags = append(tags, metrics.Tag{Key: pairs[0], Value: pairs[1]})
	}
	return tags
}

func (e *engine) report() {
	sink, c := e.Config.Metrics, &e.counters
	count := func(name string, n *atomic.Int64, pairs ...string) {
		if n.Load() != 0 {
			sink.Count(name, n.Swap(0), e.tags(pairs...)...)
		}
	}
	for o, op := range opNames {
		count(metrics.ExcludedUse, &c.excluded[o], metrics.TagOp, op)
		for rung := range c.requests[o] {
			for s, side := range sideNames {
				count(metrics.Requests, &c.requests[o][rung][s],
					metrics.TagOp, op, metrics.TagStage, string(tenants.Rung(rung).Stage()), metrics.TagRoute, side)
			}
		}
	}
	count(metrics.DirtyReads, &c.dirtyReads)
	count(metrics.JournalWrites, &c.journalled)
	count(metrics.SyncDropped, &c.syncsDropped)
	tags, lapsed := e.tags(), 0.0
	if e.Member.View().Lapsed(time.Now()) {
		lapsed = 1
	}
	sink.Gauge(metrics.Cautious, lapsed, tags...)
	sink.Gauge(metrics.SyncLag, e.syncer.lag().Seconds(), tags...)
	sink.Gauge(metrics.SyncQueued, float64(e.syncer.queued()), tags...)
}

// owner is whom a request concerns: one tenant, or, if single is not set, the table.
type owner struct {
	tenant string
	single bool
}

func (e *engine) counter(state *log.State, o owner) *evidence.Counter {
	if o.single {
		return e.recorder.For(state, o.tenant)
	}
	return e.recorder.Table()
}

// ownerTags names the tenant only while it is in migration.
func (e *engine) ownerTags(state *log.State, o owner, pairs ...string) []metrics.Tag {
	if rung := state.Rung(o.tenant); o.single && rung > tenants.RungPending && rung < tenants.RungStopWrite {
		pairs = append(pairs, metrics.TagTenant, state.Subject(o.tenant))
	}
	return e.tags(pairs...)
}

// served counts a request. At switch-read it is also evidence for the guard.
func (e *engine) served(state *log.State, o owner, op op, rung tenants.Rung, to side) {
	e.counters.requests[op][rung][to].Add(1)
	if o.single && rung == tenants.RungSwitchRead {
		e.recorder.For(state, o.tenant).Record(func(t *evidence.Tally) { t.Requests++ })
	}
}

// targetFailed counts a request that the target failed, or was too sick to be asked.
func (e *engine) targetFailed(state *log.State, o owner, op op) {
	e.Config.Metrics.Count(metrics.Errors, 1, e.ownerTags(state, o, metrics.TagOp, opNames[op])...)
	if o.single && state.Rung(o.tenant) == tenants.RungSwitchRead {
		e.recorder.For(state, o.tenant).Record(func(t *evidence.Tally) { t.Failures++ })
	}
}

// unservable records a request that the target could not serve, which shuts the gates.
func (e *engine) unservable(state *log.State, o owner, cause error) {
	what := text.Bytes(message(cause))
	e.counter(state, o).Report(func(t *evidence.Tally) { t.Unservable = evidence.Sighting{Seq: state.Seq, What: what} })
	e.Config.Metrics.Count(metrics.Unservable, 1, e.ownerTags(state, o)...)
	e.warn(&e.counters.warnedUnservable, "the layout cannot serve a request of the application's", "tenant", o.tenant, "cause", string(what))
}

// stuck records a row that cannot be synced, which shuts the gates.
func (e *engine) stuck(key string, cause error) {
	const maxWhy = 300
	state, why := e.Member.View().State, message(cause)
	tenant, fits := e.Tenants.Of(key)
	if !fits {
		return
	}
	found := evidence.StuckRow{Seq: state.Seq, Key: text.Bytes(key), Why: text.Bytes(why[:min(len(why), maxWhy)])}
	e.recorder.For(state, tenant).Report(func(t *evidence.Tally) { t.AddStuck(found) })
}

func (e *engine) usedExcluded(state *log.State, o owner, op op) {
	e.counters.excluded[op].Add(1)
	e.counter(state, o).Record(func(t *evidence.Tally) {
		if t.ExcludedAt = e.Config.Now().UTC(); op == opRead {
			t.ExcludedReads++
		} else {
			t.ExcludedWrites++
		}
	})
	e.warn(&e.counters.warnedExcluded, "the application still uses data that the migration leaves out", "tenant", o.tenant, "op", opNames[op])
}

// warn logs at most once a minute for each last.
func (e *engine) warn(last *atomic.Int64, msg string, args ...any) {
	if now, then := time.Now().Unix(), last.Load(); now-then >= 60 && last.CompareAndSwap(then, now) {
		e.Config.Logger.Log(context.Background(), slog.LevelWarn, msg, append(args, "migration", e.Config.Name)...)
	}
}

// Package observe turns what a proxy meets into metrics, warnings, and evidence for the gates.
package observe

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

// Observer is one proxy's. It is safe for concurrent use.
type Observer struct {
	cfg      *config.Config
	tenants  *tenants.Resolver
	recorder *evidence.Recorder
	counters counters
	warned   sync.Map // by message, when it was last logged, in Unix seconds
}

// New returns an observer that gives its evidence to recorder.
func New(cfg *config.Config, r *tenants.Resolver, recorder *evidence.Recorder) *Observer {
	return &Observer{cfg: cfg, tenants: r, recorder: recorder}
}

// Op is the kind of a request.
type Op uint8

const (
	Read Op = iota
	Write
)

// Side says which tables a request went to.
type Side uint8

const (
	Source Side = iota
	Target
	Both
)

var (
	opNames   = [...]string{Read: "read", Write: "write"}
	sideNames = [...]string{Source: "source", Target: "target", Both: "both"}
)

// counters are added to on the request path, and handed to the sink once a poll.
type counters struct {
	requests                             [len(opNames)][tenants.RungFinished + 1][len(sideNames)]atomic.Int64
	excluded                             [len(opNames)]atomic.Int64
	dirtyReads, journalled, syncsDropped atomic.Int64
}

// Tags returns the migration's tag, and others given as key and value.
func (o *Observer) Tags(pairs ...string) []metrics.Tag {
	tags := []metrics.Tag{{Key: metrics.TagMigration, Value: o.cfg.Name}}
	for ; len(pairs) > 1; pairs = pairs[2:] {
		tags = append(tags, metrics.Tag{Key: pairs[0], Value: pairs[1]})
	}
	return tags
}

// Report hands the counters to the metrics sink.
func (o *Observer) Report() {
	sink, c := o.cfg.Metrics, &o.counters
	count := func(name string, n *atomic.Int64, pairs ...string) {
		if n.Load() != 0 {
			sink.Count(name, n.Swap(0), o.Tags(pairs...)...)
		}
	}
	for i, op := range opNames {
		count(metrics.ExcludedUse, &c.excluded[i], metrics.TagOp, op)
		for rung := range c.requests[i] {
			for s, side := range sideNames {
				count(metrics.Requests, &c.requests[i][rung][s],
					metrics.TagOp, op, metrics.TagStage, string(tenants.Rung(rung).Stage()), metrics.TagRoute, side)
			}
		}
	}
	count(metrics.DirtyReads, &c.dirtyReads)
	count(metrics.JournalWrites, &c.journalled)
	count(metrics.SyncDropped, &c.syncsDropped)
}

// Owner is whom a request concerns: one tenant, or, if Single is not set, the table.
type Owner struct {
	Tenant string
	Single bool
}

func (o *Observer) counter(state *log.State, who Owner) *evidence.Counter {
	if who.Single {
		return o.recorder.For(state, who.Tenant)
	}
	return o.recorder.Table()
}

// ownerTags names the tenant only while it is in migration.
func (o *Observer) ownerTags(state *log.State, who Owner, pairs ...string) []metrics.Tag {
	if rung := state.Rung(who.Tenant); who.Single && rung > tenants.RungPending && rung < tenants.RungStopWrite {
		pairs = append(pairs, metrics.TagTenant, state.LoggedAs(who.Tenant))
	}
	return o.Tags(pairs...)
}

// Served counts a request. At switch-read it is also evidence for the guard, and at stop-write for a rollout.
func (o *Observer) Served(state *log.State, who Owner, op Op, rung tenants.Rung, to Side) {
	o.counters.requests[op][rung][to].Add(1)
	switch {
	case !who.Single:
	case rung == tenants.RungSwitchRead:
		o.recorder.For(state, who.Tenant).Record(func(t *evidence.Tally) { t.Requests++ })
	case countsStopWrite(state, rung):
		o.recorder.Lasting(state, who.Tenant).ServedAtStopWrite()
	}
}

// ServedPending counts n writes of pending tenants.
func (o *Observer) ServedPending(n int) {
	o.counters.requests[Write][tenants.RungPending][Source].Add(int64(n))
}

// countsStopWrite reports whether requests at a rung are counted as stop-write's. Before the third protocol,
// each would cost a cell in the control table.
func countsStopWrite(state *log.State, rung tenants.Rung) bool {
	return (rung == tenants.RungHandover || rung == tenants.RungStopWrite) && state.Protocol >= log.Protocol3
}

// TargetFailed counts a request that the target failed, or was too sick to be asked.
func (o *Observer) TargetFailed(state *log.State, who Owner, op Op) {
	o.cfg.Metrics.Count(metrics.Errors, 1, o.ownerTags(state, who, metrics.TagOp, opNames[op])...)
	switch rung := state.Rung(who.Tenant); {
	case !who.Single:
	case rung == tenants.RungSwitchRead:
		o.recorder.For(state, who.Tenant).Record(func(t *evidence.Tally) { t.Failures++ })
	default:
		o.failedAtHome(state, who)
	}
}

// HomeFailed counts the error with which a request for a row at home in the target was answered, unless it
// is the caller's own fault.
func (o *Observer) HomeFailed(state *log.State, who Owner, err error) {
	switch status.Code(bt.Status(err)) {
	case codes.OK, codes.Canceled, codes.InvalidArgument, codes.NotFound:
	default:
		o.failedAtHome(state, who)
	}
}

func (o *Observer) failedAtHome(state *log.State, who Owner) {
	if who.Single && countsStopWrite(state, state.Rung(who.Tenant)) {
		o.recorder.Lasting(state, who.Tenant).Record(func(t *evidence.Tally) { t.StopWrite.Failures++ })
	}
}

// Unservable records a request that the target could not serve, which shuts the gates.
func (o *Observer) Unservable(state *log.State, who Owner, cause error) {
	what := text.Bytes(bt.Message(cause))
	o.counter(state, who).Report(func(t *evidence.Tally) { t.Unservable = evidence.Incident{Seq: state.Seq, What: what} })
	o.cfg.Metrics.Count(metrics.Unservable, 1, o.ownerTags(state, who)...)
	o.Warn("the layout cannot serve a request of the application's", "tenant", who.Tenant, "cause", string(what))
}

// Stuck records a row that cannot be synced, which shuts the gates.
func (o *Observer) Stuck(state *log.State, key string, cause error) {
	const maxWhy = 300
	why := bt.Message(cause)
	tenant, fits := o.tenants.Of(key)
	if !fits {
		return
	}
	found := evidence.StuckRow{Seq: state.Seq, Key: text.Bytes(key), Why: text.Bytes(why[:min(len(why), maxWhy)])}
	o.recorder.For(state, tenant).Report(func(t *evidence.Tally) { t.AddStuck(found) })
}

// UsedExcluded counts a request for data that the migration leaves out.
func (o *Observer) UsedExcluded(state *log.State, who Owner, op Op) {
	o.counters.excluded[op].Add(1)
	o.counter(state, who).Record(func(t *evidence.Tally) {
		t.ExcludedAt = o.cfg.Now().UTC()
		if op == Read {
			t.ExcludedReads++
		} else {
			t.ExcludedWrites++
		}
	})
	o.Warn("the application still uses data that the migration leaves out", "tenant", who.Tenant, "op", opNames[op])
}

// Warn logs each message at most once a minute.
func (o *Observer) Warn(msg string, args ...any) {
	stored, _ := o.warned.LoadOrStore(msg, new(atomic.Int64))
	last := stored.(*atomic.Int64)
	if now, then := time.Now().Unix(), last.Load(); now-then >= 60 && last.CompareAndSwap(then, now) {
		o.cfg.Logger.Log(context.Background(), slog.LevelWarn, msg, append(args, "migration", o.cfg.Name)...)
	}
}

// DirtyRead counts a read that went to the source because its row was being written.
func (o *Observer) DirtyRead() { o.counters.dirtyReads.Add(1) }

// Journalled counts an intent that went to the journal.
func (o *Observer) Journalled() { o.counters.journalled.Add(1) }

// SyncDropped counts a background sync that was given up.
func (o *Observer) SyncDropped() { o.counters.syncsDropped.Add(1) }

// UnfitWrite records a write to a key that fits no tenant, which finish must hear of.
func (o *Observer) UnfitWrite(state *log.State, key string) {
	seen := evidence.Incident{Seq: state.Seq, What: text.Bytes(key)}
	o.recorder.Table().Record(func(t *evidence.Tally) { t.Stray = seen })
}

// Package writer takes the application's writes through the protocol, in one direction:
//
//  1. classify.go finds each write's tenant and slot, and deals with exclusions and keys that do not fit.
//  2. The tenant's rung gives its route.
//  3. For a row at home in the source, intent.go marks the target row as dirty, and source.go sends the
//     write and queues the row's sync.
//  4. For a row at home in the target, target.go waits for the row to be clean, and home.go or swap.go
//     seals it and writes there. bulk.go does so for many rows at once.
//
// parts.go divides a very large bulk write before all that. verbatim.go spares pending tenants all of it.
package writer

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/outlast"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/tenants"
)

// Parts is what a [Writer] works with.
type Parts struct {
	Tables   *tables.Tables
	Mapper   *mapper.Mapper
	Marks    *marks.Store
	Lease    *control.Member
	Syncer   *rowsync.Syncer
	Queue    *rowsync.Queue
	Rungs    *routing.Index
	Health   *routing.Health
	Observer *observe.Observer
}

// Writer is one proxy's. It is safe for concurrent use.
type Writer struct {
	cfg       config.Config
	tables    *tables.Tables
	mapper    *mapper.Mapper
	marks     *marks.Store
	journal   *journal.Journal
	lease     *control.Member
	syncer    *rowsync.Syncer
	queue     *rowsync.Queue
	rungs     *routing.Index
	health    *routing.Health
	observer  *observe.Observer
	rowQueues rowQueues
	stuckRows stuckRows
	byShape   []*Writer // see by_shape.go
}

// New returns a writer.
func New(p Parts) *Writer {
	return &Writer{
		cfg: p.Tables.Config, tables: p.Tables, mapper: p.Mapper, marks: p.Marks, journal: journal.New(p.Tables),
		lease: p.Lease, syncer: p.Syncer, queue: p.Queue, rungs: p.Rungs, health: p.Health, observer: p.Observer,
		byShape: partsOf(p),
	}
}

// Listener hears of the results of a bulk write's entries, from several goroutines.
type Listener interface {
	End(index int, err error)
}

// Request is one row's write on its way through the proxy.
type Request struct {
	bt.Write
	Result bt.Result
	// Ended, if set, may be told of the result under Index before the request's other writes have theirs.
	Ended Listener
	Index int

	owner observe.Owner
	slot  layout.Slot
	rung  tenants.Rung
	route routing.WriteRoute
	// answered is set once Result is final, which may be before any table has been asked.
	answered bool
	// slotless is set for a key that has no place in the target. Its intent can only be journalled.
	slotless bool
	// unfit is set for a write that may create a row of no tenant, which finish must hear of.
	unfit bool
	// lateStray is set for one that lies among the rows of a tenant which may be about to finish.
	lateStray bool

	intent               meta.Intent
	onTarget, journalled bool // where the intent may be
	// claim is the row claim of the attempt at the intent that succeeded, if it had one.
	claim meta.Claim
}

func (w *Request) answer(res bt.Result) {
	w.Result = res
	w.answered = true
}

// batch is the writes of one request, under one view of the log and one deadline.
type batch struct {
	writer   *Writer
	flight   control.Flight
	began    time.Time // by the configured clock
	deadline time.Time
	writes   []Request
	// caller is the span under which the first write's sync gets one. It is then zeroed.
	caller observe.Span
}

// writePart is [Writer.Write] for writes that take each step together.
func (wr *Writer) writePart(ctx context.Context, writes []Request, own *bt.Table) {
	err := outOfTime(ctx)
	if err == nil {
		err = wr.writeSource(ctx, writes, own)
	}
	var rest []*Request
	for i := range writes {
		w := &writes[i]
		if err != nil {
			w.answer(bt.Result{Err: err})
		}
		if w.answered {
			w.end()
		} else {
			rest = append(rest, w)
		}
	}
	if len(rest) > 0 {
		ctx, span := observe.StartSpan(ctx, observe.SpanTarget)
		wr.writeTarget(ctx, rest)
		span.End(rest[0].Result.Err)
	}
	for _, w := range rest {
		if w.Result.Err != nil {
			wr.observer.HomeFailed(wr.lease.View().State, w.owner, w.Result.Err)
		}
	}
}

// writeSource answers the writes whose rows are at home in the source.
func (wr *Writer) writeSource(ctx context.Context, writes []Request, own *bt.Table) error {
	flight, err := wr.lease.Begin()
	if err != nil {
		return err
	}
	defer flight.End()
	if err := wr.rungs.CheckLayout(flight.Look); err != nil {
		return err
	}
	b := batch{writer: wr, flight: flight, deadline: flight.Deadline, writes: writes, caller: observe.CallersSpan(ctx)}
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(b.deadline) {
		b.deadline = deadline
	}
	var used [routing.WriteFinished + 1]bool
	migrating := false
	for i := range writes {
		b.classify(&writes[i])
		used[writes[i].route] = true
		migrating = migrating || writes[i].rung > tenants.RungPending
	}
	source := own
	if migrating {
		if err := wr.tables.Misrouted(); err != nil {
			return err
		}
		source = wr.tables.Source
		b.began = wr.cfg.Now()
	}
	intends := used[routing.WriteJournalled] || used[routing.WriteIntended] || used[routing.WriteUnlessSealed]
	if !intends && !used[routing.WriteSource] && !used[routing.WriteThenSync] {
		return nil
	}
	limited, cancel := context.WithDeadline(ctx, b.deadline)
	defer cancel()
	b.markUnfit(limited)
	b.markLateStrays(limited)
	if intends {
		intending, span := observe.StartSpan(limited, observe.SpanIntent)
		b.intend(intending)
		span.End(writes[0].Result.Err)
		b.collect(limited)
		if err := limited.Err(); err != nil { // not sending is a definite outcome
			b.fail(bt.Status(err))
			return nil
		}
		limited, cancel = outlast.Until(ctx, lingerFor, b.deadline)
		defer cancel()
	}
	sending, span := observe.StartSpan(limited, observe.SpanSource)
	b.send(sending, source)
	span.End(writes[0].Result.Err)
	return nil
}

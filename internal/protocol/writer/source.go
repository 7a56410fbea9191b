package writer

import (
	"context"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/tenants"
)

// lingerFor is how long a write under an intent goes on after its caller has cancelled it. Cutting
// it short would make its outcome unknown, and keep its row dirty for the whole grace period.
const lingerFor = 250 * time.Millisecond

// markUnfit tells the target of writes to keys that fit no tenant, before they are made.
func (b *batch) markUnfit(ctx context.Context) {
	var err error
	marked := false
	for i := range b.writes {
		w := &b.writes[i]
		if w.unfit && !marked {
			err = b.writer.marks.MarkLate(ctx, b.flight, w.Key)
			marked = true
		}
		if w.unfit && err != nil {
			w.answer(bt.Result{Err: bt.Annotate(err, "the write was not made, as the target could not be told of its key")})
		}
	}
}

// collect keeps a read-modify-write at the source from building on a cell that reads no longer show.
func (b *batch) collect(ctx context.Context) {
	w := &b.writes[0]
	if w.Kind != bt.ReadModifyWrite || !w.sourceBound() || !w.owner.Single || w.rung < tenants.RungSwitchRead {
		return
	}
	err := b.writer.collectFor(ctx, &w.Write)
	if !bt.Definite(err) {
		b.flight.Unknown(b.deadline)
	}
	if err != nil {
		b.fail(bt.Annotate(err, "the write was not made"))
	}
}

// collectFor collects, in the source, each column that a read-modify-write names and in which every cell
// is past its age, as Bigtable itself may at any moment. The write takes no filter, and would build on
// such a cell. A request that lands late is harmless, as it can only delete cells that are as old.
func (wr *Writer) collectFor(ctx context.Context, w *bt.Write) error {
	shape := wr.mapper.Of(w.Key).Shape()
	if !shape.Collects {
		return nil
	}
	for _, rule := range w.Rules {
		family := shape.Kept.Family(rule.GetFamilyName())
		if family == nil {
			continue
		}
		oldest := eval.Bands(family.GC, wr.cfg.Now())[0].Start
		if oldest == 0 {
			continue
		}
		column := rule.GetColumnQualifier()
		res := wr.tables.Source.Apply(ctx, bt.Write{
			Kind: bt.Conditional, Key: w.Key,
			Predicate: bt.Chain(bt.Column(family.Name, string(column)), bt.Times(oldest, 0)),
			Else:      []*pb.Mutation{bt.DeleteColumn(family.Name, column, 0, oldest)},
		})
		if res.Err != nil {
			return res.Err
		}
	}
	return nil
}

func (w *Request) sourceBound() bool { return !w.answered && w.route < routing.WriteHome }

// send makes the one attempt at the source that each write gets.
func (b *batch) send(ctx context.Context, source *bt.Table) {
	if w := &b.writes[0]; len(b.writes) == 1 {
		if !w.sourceBound() {
			return
		}
		if change, due := b.sent(w, source.Apply(ctx, b.forSource(w))); due {
			b.writer.queue.Add(w.slot.Row, change)
		}
		return
	}
	var bound []*Request
	var requests []bt.Write
	for i := range b.writes {
		if w := &b.writes[i]; w.sourceBound() {
			bound = append(bound, w)
			requests = append(requests, w.Write)
		}
	}
	// The changes of one target row are queued together, so that they share one sync and its row claim.
	var rows []string
	changes := map[string][]rowsync.Change{}
	// A pending tenant's write is over once it is stored, and its caller may not be there when the call ends.
	stored := func(i int) {
		if bound[i].rung == tenants.RungPending {
			bound[i].end()
		}
	}
	for i, res := range source.ApplyStreaming(ctx, requests, stored) {
		change, due := b.sent(bound[i], res)
		if !due {
			continue
		}
		row := bound[i].slot.Row
		if changes[row] == nil {
			rows = append(rows, row)
		}
		changes[row] = append(changes[row], change)
	}
	for _, row := range rows {
		b.writer.queue.Add(row, changes[row]...)
	}
	if len(rows) > 0 {
		b.writer.queue.AwaitNotes(ctx, len(rows))
	}
}

// sent answers a write, and returns its change if that is due to be synced now. If the outcome is not definite,
// it has the row synced when the write can no longer land.
func (b *batch) sent(w *Request, res bt.Result) (change rowsync.Change, due bool) {
	w.answer(res)
	definite := bt.Definite(res.Err)
	if !definite {
		b.flight.Unknown(b.deadline)
	}
	if w.route == routing.WriteSource || (w.slotless && !w.journalled) {
		return change, false
	}
	change = w.change(b.writer.mapper.ScopeOf(&w.Write, res, b.began))
	due = w.onTarget || w.journalled || res.Err == nil
	if !b.caller.IsZero() && (due || !definite) {
		change.Spans = []observe.Span{b.caller.Child(observe.SpanTarget)}
		b.caller = observe.Span{}
	}
	if !definite {
		b.writer.queue.AddLater(w.slot.Row, change, b.deadline.Add(b.writer.cfg.LiveTiming().Grace))
		return change, false
	}
	change.Shortcut = b.shortcut(w)
	return change, due
}

// shortcut returns what the sync of a write with a definite result need not read.
func (b *batch) shortcut(w *Request) rowsync.Shortcut {
	s := rowsync.Shortcut{Claim: w.claim, Blind: w.route == routing.WriteThenSync, Until: b.flight.Deadline}
	if s.Blind || !s.Claim.IsZero() {
		s.Replay = b.writer.mapper.ReplayOf(&w.Write, w.Result)
	}
	return s
}

func (w *Request) change(scope mapper.Scope) rowsync.Change {
	c := rowsync.Change{Key: w.Key, Scope: scope}
	if w.onTarget {
		c.Intents = []meta.Intent{w.intent}
	}
	if w.journalled {
		c.Journal = []meta.Intent{w.intent}
	}
	return c
}

// abandon withdraws the intent of a write that will never be sent to the source.
func (b *batch) abandon(w *Request) {
	if w.onTarget || w.journalled {
		b.writer.queue.Add(w.slot.Row, w.change(mapper.Nothing))
	}
}

func (b *batch) fail(err error) {
	for i := range b.writes {
		if w := &b.writes[i]; w.sourceBound() {
			w.answer(bt.Result{Err: err})
			b.abandon(w)
		}
	}
}

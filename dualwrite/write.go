package dualwrite

import (
	"context"
	"fmt"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/tenants"
)

// write is one row's write on its way through the proxy.
type write struct {
	mirror.HomeWrite
	owner
	rung  tenants.Rung
	route writeRoute
	// answered is set once Result is final, which may be before any table has been asked.
	answered bool
	// slotless is set for a key that has no place in the target. Its intent can only be journalled.
	slotless bool
	// unfit is set for a write that may create a row of no tenant, which finish must hear of.
	unfit bool

	intent               mirror.Intent
	onTarget, journalled bool // where the intent may be
}

func (w *write) answer(res bt.Result) { w.Result, w.answered = res, true }

// batch is the writes of one request, under one view of the log and one deadline.
type batch struct {
	e        *engine
	flight   control.Flight
	began    time.Time // by the configured clock
	deadline time.Time
	writes   []write
}

// write gives each of writes its result. If there are several, all are plain.
func (e *engine) write(ctx context.Context, writes []write, profile string) {
	if err := e.writeSource(ctx, writes, profile); err != nil {
		for i := range writes {
			writes[i].Result.Err = err
		}
		return
	}
	var rest []*write
	for i := range writes {
		if !writes[i].answered {
			rest = append(rest, &writes[i])
		}
	}
	if len(rest) > 0 {
		e.writeTarget(ctx, rest)
	}
}

// writeSource answers the writes whose rows are at home in the source.
func (e *engine) writeSource(ctx context.Context, writes []write, profile string) error {
	flight, err := e.Member.Begin()
	if err != nil {
		return err
	}
	defer flight.End()
	if err := e.checkLayout(flight.Look); err != nil {
		return err
	}
	b := batch{e: e, flight: flight, deadline: flight.Deadline, writes: writes}
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(b.deadline) {
		b.deadline = deadline
	}
	var used [writeFinished + 1]bool
	migrating := false
	for i := range writes {
		b.classify(&writes[i])
		used[writes[i].route], migrating = true, migrating || writes[i].rung > tenants.RungPending
	}
	caller := e.accessOf(profile)
	if !caller.wrote.Load() {
		caller.wrote.Store(true)
	}
	source := caller.own
	if migrating {
		if err := e.Misrouted(); err != nil {
			return err
		}
		source = e.Source
		b.began = e.Config.Now()
	}
	intends := used[writeJournalled] || used[writeIntended] || used[writeUnlessSealed]
	if !intends && !used[writeSource] && !used[writeThenSync] {
		return nil
	}
	limited, cancel := context.WithDeadline(ctx, b.deadline)
	defer cancel()
	b.markUnfit(limited)
	if intends {
		b.intend(limited)
		b.collect(limited)
		if err := limited.Err(); err != nil { // not sending is a definite outcome
			b.fail(bt.Status(err))
			return nil
		}
		limited, cancel = linger(ctx, b.deadline)
		defer cancel()
	}
	b.send(limited, source)
	return nil
}

// lingerFor is how long a write under an intent goes on after its caller has cancelled it. Cutting
// it short would make its outcome unknown, and keep its row dirty for the whole grace period.
const lingerFor = 250 * time.Millisecond

func linger(ctx context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	if ctx.Done() == nil {
		return detached, cancel
	}
	stop := context.AfterFunc(ctx, func() {
		_ = bt.Sleep(detached, lingerFor) // ends early when the write does
		cancel()
	})
	return detached, func() {
		stop()
		cancel()
	}
}

var writeSides = [...]side{
	writeSource: sideSource, writeThenSync: sideBoth, writeJournalled: sideBoth, writeIntended: sideBoth,
	writeUnlessSealed: sideBoth, writeHome: sideTarget, writeFinished: sideTarget,
}

// classify finds a write's tenant, route and slot, and answers it if it cannot be served.
func (b *batch) classify(w *write) {
	e, state := b.e, b.flight.State
	if err := bt.CheckKey(w.Key); err != nil { // no fault of the layout's, so it must not shut a gate
		w.answer(bt.Result{Err: err})
		return
	}
	if w.tenant, w.single = e.Tenants.Of(w.Key); w.single {
		w.rung = state.Rung(w.tenant)
		w.route = routeOf(b.flight.Look, w.rung).write
	} else {
		b.classifyUnfit(w)
	}
	e.served(state, w.owner, opWrite, w.rung, writeSides[w.route])
	if w.route == writeSource || !w.single {
		return
	}
	if w.route == writeFinished && state.Of(w.tenant).Skipped {
		w.answer(bt.Result{Err: errSkipped(w.tenant)})
		return
	}
	if !e.Rules.Empty() && b.exclude(w) {
		return
	}
	var err error
	if w.Slot, err = e.Layout.Locate(w.Key); err != nil {
		w.slotless, w.Slot.Row, err = true, w.Key, mirror.Refusal(fmt.Errorf("row %q has no place in the target: %w", w.Key, err))
	} else if w.Kind == bt.Conditional {
		err = e.CheckPredicate(w.Predicate)
	}
	if err == nil || w.route == writeThenSync {
		return
	}
	if refused(err) {
		e.unservable(state, w.owner, err)
	}
	if (w.slotless && w.route != writeJournalled) || w.rung > tenants.RungSwitchRead {
		w.answer(bt.Result{Err: err})
	}
}

// classifyUnfit sends a key that fits no tenant to the source. If it lies among a tenant's rows, the
// target is first marked, so that scans of that tenant still find it.
func (b *batch) classifyUnfit(w *write) {
	e, state := b.e, b.flight.State
	excluded := e.Rules.Key(w.Key)
	switch {
	case excluded && state.Finished():
		w.answer(e.Discard(w.Write))
		return
	case excluded:
		return
	case state.CloseSeq != 0 || state.Finished():
		w.answer(bt.Result{Err: mirror.Refusal(fmt.Errorf("row %q does not fit the key template %q, and the source is no longer in use", w.Key, e.Config.Key))})
		return
	case state.Rung(tenants.Everyone) >= tenants.RungStopWrite && !onlyDeletes(w):
		w.unfit = true
		e.recorder.Table().Record(func(t *evidence.Tally) { t.Stray = evidence.Sighting{Seq: state.Seq, What: text.Bytes(w.Key)} })
	}
	tenant, ok := e.Tenants.OfPrefix(w.Key)
	if !ok {
		return
	}
	w.rung = state.Rung(tenant)
	if _, marked := e.strays.Load(tenant); marked {
		return
	}
	w.slotless, w.Slot.Row = true, w.Key
	if route := routeOf(b.flight.Look, w.rung).write; route >= writeJournalled {
		w.route = min(route, writeIntended)
	}
}

// markUnfit tells the target of writes to keys that fit no tenant, before they are made.
func (b *batch) markUnfit(ctx context.Context) {
	var err error
	marked := false
	for i := range b.writes {
		w := &b.writes[i]
		if w.unfit && !marked {
			err = b.e.MarkLate(ctx, b.flight, w.Key)
			marked = true
		}
		if w.unfit && err != nil {
			w.answer(bt.Result{Err: annotate(err, "the write was not made, as the target could not be told of its key")})
		}
	}
}

// collect keeps a read-modify-write at the source from building on a cell that reads no longer show.
func (b *batch) collect(ctx context.Context) {
	w := &b.writes[0]
	if w.Kind != bt.ReadModifyWrite || !w.sourceBound() || !w.single || w.rung < tenants.RungSwitchRead {
		return
	}
	err := b.e.CollectFor(ctx, &w.Write)
	if !bt.Definite(err) {
		b.flight.Unknown(b.deadline)
	}
	if err != nil {
		b.fail(annotate(err, "the write was not made"))
	}
}

func onlyDeletes(w *write) bool {
	return w.Kind == bt.Plain && len(w.Mutations) == 1 && w.Mutations[0].GetDeleteFromRow() != nil
}

// exclude applies the exclusions to a write, and reports whether its whole row is excluded. Until
// stop-write the source still gets everything, so that a rollback finds it there.
func (b *batch) exclude(w *write) (wholeRow bool) {
	e := b.e
	_, touched := e.Rules.Mutations(w.Key, w.Mutations)
	if _, also := e.Rules.Mutations(w.Key, w.Else); also {
		touched = true
	}
	wholeRow = e.Rules.Key(w.Key)
	for _, rule := range w.Rules {
		touched = touched || wholeRow || e.Rules.Column(rule.GetFamilyName(), rule.GetColumnQualifier())
	}
	if touched {
		e.usedExcluded(b.flight.State, w.owner, opWrite)
	}
	switch {
	case wholeRow && w.route >= writeHome:
		w.answer(e.Discard(w.Write))
	case wholeRow:
		w.route = writeSource
	}
	return wholeRow
}

// forSource returns w as the source gets it. From switch-read on, a predicate sees what reads see.
func (b *batch) forSource(w *write) bt.Write {
	out, e := w.Write, b.e
	switch {
	case w.Kind != bt.Conditional || w.rung < tenants.RungSwitchRead || !w.single:
	case e.Rules.Key(w.Key):
		out.Predicate = bt.BlockAll
	default:
		out.Predicate = e.OnVisible(w.Predicate)
	}
	return out
}

func (w *write) sourceBound() bool { return !w.answered && w.route < writeHome }

// send makes the one attempt at the source that each write gets.
func (b *batch) send(ctx context.Context, source *bt.Table) {
	if w := &b.writes[0]; len(b.writes) == 1 {
		if w.sourceBound() {
			b.sent(w, source.Apply(ctx, b.forSource(w)))
		}
		return
	}
	var bound []*write
	var requests []bt.Write
	for i := range b.writes {
		if w := &b.writes[i]; w.sourceBound() {
			bound, requests = append(bound, w), append(requests, w.Write)
		}
	}
	for i, res := range source.ApplyAll(ctx, requests) {
		b.sent(bound[i], res)
	}
}

// sent answers a write and has its row synced: at once if the outcome is definite, and otherwise
// when the write can no longer land.
func (b *batch) sent(w *write, res bt.Result) {
	w.answer(res)
	definite := bt.Definite(res.Err)
	if !definite {
		b.flight.Unknown(b.deadline)
	}
	if w.route == writeSource || (w.slotless && !w.journalled) {
		return
	}
	change := w.change(b.e.ScopeOf(&w.Write, res, b.began))
	switch {
	case !definite:
		b.e.syncer.addLater(w.Slot.Row, change, b.deadline.Add(b.e.Config.Timing.Grace))
	case w.onTarget || w.journalled || res.Err == nil:
		b.e.syncer.add(w.Slot.Row, change)
	}
}

func (w *write) change(scope mirror.Scope) mirror.Change {
	c := mirror.Change{Key: w.Key, Scope: scope}
	if w.onTarget {
		c.Intents = []mirror.Intent{w.intent}
	}
	if w.journalled {
		c.Journal = []mirror.Intent{w.intent}
	}
	return c
}

// abandon withdraws the intent of a write that will never be sent to the source.
func (b *batch) abandon(w *write) {
	if w.onTarget || w.journalled {
		b.e.syncer.add(w.Slot.Row, w.change(mirror.Nothing))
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

func plainWrite(key []byte, muts []*pb.Mutation, idempotency *pb.Idempotency) (w write) {
	w.Write = bt.Write{Key: string(key), Mutations: muts, Idempotency: idempotency}
	return w
}

package dualwrite

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/mirror"
)

const (
	// fanOut bounds the single-row calls that one bulk request makes at a time.
	fanOut = 32
	// intentAttempts is how often an intent that must be on the target is tried. That is repeatable.
	intentAttempts = 3
)

func eachAtOnce[T any](items []T, do func(T)) {
	if len(items) == 1 {
		do(items[0])
		return
	}
	var group errgroup.Group
	group.SetLimit(fanOut)
	for _, item := range items {
		group.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = group.Wait() // none returns an error
}

// intend puts an intent in place for every write whose route asks for one. A write left without is
// answered with the error, or, if its row is sealed, rerouted to the target.
func (b *batch) intend(ctx context.Context) {
	var byRoute [writeUnlessSealed + 1][]*write
	deadline := b.e.Config.Now().Add(time.Until(b.deadline))
	for i := range b.writes {
		if w := &b.writes[i]; w.sourceBound() && w.route >= writeJournalled {
			w.intent, byRoute[w.route] = mirror.NewIntent(w.Key, deadline), append(byRoute[w.route], w)
		}
	}
	b.insist(ctx, append(byRoute[writeIntended], b.placeOrJournal(ctx, byRoute[writeJournalled])...), b.place)
	b.insist(ctx, byRoute[writeUnlessSealed], b.placeUnlessSealed)
}

// insist answers with an error the writes that place keeps failing for.
func (b *batch) insist(ctx context.Context, writes []*write, place func(context.Context, []*write) []*write) {
	if len(writes) == 0 {
		return
	}
	// A target that hangs counts against it long before the write times out, for the guard's sake.
	state, first := b.flight.State, writes[0]
	e, who := b.e, first.owner
	slow := time.AfterFunc(readPatience, func() { e.targetFailed(state, who, opWrite) })
	defer slow.Stop()
	for attempt := 1; len(writes) > 0; attempt++ {
		failed := place(ctx, writes)
		again := len(failed) > 0 && attempt < intentAttempts && bt.Sleep(ctx, time.Duration(attempt)*b.e.Config.Timing.Poll/100) == nil
		writes = nil
		for _, w := range failed {
			if again && bt.Transient(w.Result.Err) {
				writes = append(writes, w)
				continue
			}
			w.answer(bt.Result{Err: annotate(w.Result.Err, "the write was not made, as the target did not take its intent")})
			b.abandon(w)
			if w != first || slow.Stop() {
				e.targetFailed(state, w.owner, opWrite)
			}
		}
	}
}

// placeOrJournal gives the target a short while, and records in the journal what it did not take.
// It returns the writes that have an intent in neither.
func (b *batch) placeOrJournal(ctx context.Context, writes []*write) (failed []*write) {
	e := b.e
	if len(writes) > 0 && e.health.worthTrying(2*e.Config.Timing.Poll) {
		// A bulk write gets longer, as the source will take longer over it too.
		prompt, cancel := context.WithTimeout(ctx, e.patience(ctx, intentPatience+time.Duration(len(writes))*time.Millisecond/4))
		writes = b.place(prompt, writes)
		cancel()
	}
	if len(writes) == 0 {
		return nil
	}
	intents := make([]mirror.Intent, len(writes))
	for i, w := range writes {
		intents[i], w.journalled = w.intent, true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Until(b.deadline)/2)
	defer cancel()
	for i, res := range e.Journal(ctx, intents) {
		e.targetFailed(b.flight.State, writes[i].owner, opWrite)
		if res.Err != nil {
			failed = append(failed, writes[i])
		} else {
			e.counters.journalled.Add(1)
		}
	}
	return failed
}

// place makes one attempt to put the writes' intents on the target, and returns those that failed,
// with the error in their Result.
func (b *batch) place(ctx context.Context, writes []*write) (failed []*write) {
	var placing []*write
	var intents []mirror.Placed
	for _, w := range writes {
		if !w.slotless {
			placing, intents = append(placing, w), append(intents, mirror.Placed{Intent: w.intent, Row: w.Slot.Row})
		} else if w.Result.Err = b.markStray(ctx, w); w.Result.Err != nil {
			failed = append(failed, w)
		}
	}
	healthy := false
	for i, res := range b.e.Place(ctx, intents) {
		if healthy = healthy || res.Err == nil; !b.placed(ctx, placing[i], res.Err) {
			failed = append(failed, placing[i])
		}
	}
	if len(placing) > 0 {
		b.e.health.record(healthy)
	}
	return failed
}

// placed notes the outcome of an attempt at an intent. One that may still land keeps the write in
// flight: landing on a row that has since been sealed, it would take the row's home back.
func (b *batch) placed(ctx context.Context, w *write, err error) bool {
	if !bt.Definite(err) {
		deadline, _ := ctx.Deadline()
		b.flight.Unknown(deadline)
	}
	w.onTarget, w.Result.Err = w.onTarget || err == nil || !bt.Definite(err), err
	return err == nil
}

func (b *batch) placeUnlessSealed(ctx context.Context, writes []*write) (failed []*write) {
	eachAtOnce(writes, func(w *write) {
		sealed, err := b.e.PlaceUnlessSealed(ctx, mirror.Placed{Intent: w.intent, Row: w.Slot.Row})
		if sealed {
			b.abandon(w) // an earlier attempt may have landed
			w.route, w.Result.Err = writeHome, nil
			return
		}
		b.placed(ctx, w, err)
	})
	for _, w := range writes {
		if w.Result.Err != nil {
			failed = append(failed, w)
		}
	}
	return failed
}

// markStray stands in for the intent of a key that has no slot. A key that fits the template but
// not the layout cannot be marked: only the journal takes it, and keeps the gate shut.
func (b *batch) markStray(ctx context.Context, w *write) error {
	if w.single {
		return errNoPlace
	}
	tenant, _ := b.e.Tenants.OfPrefix(w.Key)
	if _, marked := b.e.strays.Load(tenant); marked {
		return nil
	}
	err := b.e.MarkStray(ctx, w.Key)
	if err == nil {
		b.e.strays.Store(tenant, true)
	}
	return err
}

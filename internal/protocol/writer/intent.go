package writer

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
)

var errNoPlace = bt.Refusal(errors.New("the row has no place in the target"))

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
	var byRoute [routing.WriteUnlessSealed + 1][]*Request
	deadline := b.writer.cfg.Now().Add(time.Until(b.deadline))
	for i := range b.writes {
		if w := &b.writes[i]; w.sourceBound() && w.route >= routing.WriteJournalled {
			w.intent, byRoute[w.route] = meta.NewIntent(w.Key, deadline), append(byRoute[w.route], w)
		}
	}
	unrecorded := b.placeOrJournal(ctx, byRoute[routing.WriteJournalled])
	b.insist(ctx, append(byRoute[routing.WriteIntended], unrecorded...), b.place)
	b.insist(ctx, byRoute[routing.WriteUnlessSealed], b.placeUnlessSealed)
}

// insist answers with an error the writes that place keeps failing for.
func (b *batch) insist(ctx context.Context, writes []*Request, place func(context.Context, []*Request) []*Request) {
	if len(writes) == 0 {
		return
	}
	// A target that hangs counts against it long before the write times out, for the guard's sake.
	state, first := b.flight.State, writes[0]
	wr, who := b.writer, first.owner
	slow := time.AfterFunc(routing.ReadPatience, func() { wr.observer.TargetFailed(state, who, observe.Write) })
	defer slow.Stop()
	for attempt := 1; len(writes) > 0; attempt++ {
		failed := place(ctx, writes)
		pause := time.Duration(attempt) * interval.IntentRetry(wr.cfg.LiveTiming())
		again := len(failed) > 0 && attempt < intentAttempts && bt.Sleep(ctx, pause) == nil
		writes = nil
		for _, w := range failed {
			if again && bt.Transient(w.Result.Err) {
				writes = append(writes, w)
				continue
			}
			w.answer(bt.Result{Err: bt.Annotate(w.Result.Err, "the write was not made, as the target did not take its intent")})
			b.abandon(w)
			if w != first || slow.Stop() {
				wr.observer.TargetFailed(state, w.owner, observe.Write)
			}
		}
	}
}

// placeOrJournal gives the target a short while, and records in the journal what it did not take.
// It returns the writes that have an intent in neither.
func (b *batch) placeOrJournal(ctx context.Context, writes []*Request) (failed []*Request) {
	wr := b.writer
	trying, writes := b.worthTrying(writes)
	if len(trying) > 0 {
		// A bulk write gets longer, as the source will take longer over it too.
		most := routing.IntentPatience + time.Duration(len(trying))*time.Millisecond/4
		prompt, cancel := context.WithTimeout(ctx, routing.Patience(ctx, wr.cfg.LiveTiming(), most))
		writes = append(writes, b.place(prompt, trying)...)
		cancel()
	}
	if len(writes) == 0 {
		return nil
	}
	intents := make([]meta.Intent, len(writes))
	for i, w := range writes {
		intents[i] = w.intent
		w.journalled = true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Until(b.deadline)/2)
	defer cancel()
	for i, res := range wr.journal.Add(ctx, intents) {
		wr.observer.TargetFailed(b.flight.State, writes[i].owner, observe.Write)
		if res.Err != nil {
			failed = append(failed, writes[i])
		} else {
			wr.observer.Journalled()
		}
	}
	return failed
}

// claimsRows reports whether intents carry row claims. A member of an earlier release would not erase one.
func (b *batch) claimsRows() bool { return b.flight.Protocol >= log.Protocol3 }

// place makes one attempt to put the writes' intents on the target, and returns those that failed,
// with the error in their Result.
func (b *batch) place(ctx context.Context, writes []*Request) (failed []*Request) {
	var placing []*Request
	var intents []meta.Placed
	for _, w := range writes {
		if !w.slotless {
			placing = append(placing, w)
			intents = append(intents, meta.Placed{Intent: w.intent, Row: w.slot.Row})
		} else if w.Result.Err = b.markStray(ctx, w); w.Result.Err != nil {
			failed = append(failed, w)
		}
	}
	var results []bt.Result
	if b.claimsRows() {
		var claims []meta.Claim
		results, claims = meta.PlaceClaiming(ctx, b.writer.tables.Target, intents)
		for i, claim := range claims {
			placing[i].claim = claim
		}
	} else {
		results = meta.Place(ctx, b.writer.tables.Target, intents)
	}
	for i, res := range results {
		if !b.placed(ctx, placing[i], res.Err) {
			failed = append(failed, placing[i])
		}
	}
	b.noteHealth(placing)
	return failed
}

// placed notes the outcome of an attempt at an intent. One that may still land keeps the write in
// flight: landing on a row that has since been sealed, it would take the row's home back.
func (b *batch) placed(ctx context.Context, w *Request, err error) bool {
	if !bt.Definite(err) {
		deadline, _ := ctx.Deadline()
		b.flight.Unknown(deadline)
	}
	w.onTarget = w.onTarget || err == nil || !bt.Definite(err)
	w.Result.Err = err
	return err == nil
}

func (b *batch) placeUnlessSealed(ctx context.Context, writes []*Request) (failed []*Request) {
	eachAtOnce(writes, func(w *Request) {
		var claim meta.Claim
		if b.claimsRows() {
			claim = meta.NewClaim()
		}
		intent := meta.Placed{Intent: w.intent, Row: w.slot.Row}
		sealed, err := meta.PlaceUnlessSealed(ctx, b.writer.tables.Target, intent, claim)
		if sealed {
			b.abandon(w) // an earlier attempt may have landed
			w.route = routing.WriteHome
			w.Result.Err = nil
			return
		}
		if b.placed(ctx, w, err) {
			w.claim = claim
		}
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
func (b *batch) markStray(ctx context.Context, w *Request) error {
	if w.owner.Single {
		return errNoPlace
	}
	return b.writer.marks.MarkStrayOnce(ctx, w.Key)
}

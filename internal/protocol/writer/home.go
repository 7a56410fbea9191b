package writer

import (
	"context"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// outcome is how a try at writing to a row's home in the target went.
type outcome uint8

// The outcomes. After any but Done, nothing of the write has been applied.
const (
	done    outcome = iota // the write has its result, which may be an error
	blocked                // the row is now sealed, but still has intents
	lost                   // another writer changed the row first
)

// replacesRow reports whether the write's outcome is the same whatever the row held.
func (w *Request) replacesRow() bool {
	deletes := func(mut *pb.Mutation) bool { return mut.GetDeleteFromRow() != nil }
	return w.Kind == bt.Plain && slices.ContainsFunc(w.Mutations, deletes)
}

// tryHome makes one attempt to move a row's home to the target and apply writes there. Several
// writes must share one target row under a shared layout. Whatever moves a home sets a new token in
// the same step, or a sync still on its way would overwrite the write.
func (wr *Writer) tryHome(ctx context.Context, writes []*Request, flight control.Flight) outcome {
	finished := lastRung(flight, writes[0])
	if !wr.mapper.Layout.Native() {
		return wr.swap(ctx, writes, finished)
	}
	w := writes[0]
	write, dropped, err := wr.lower(w, flight.Finished())
	if err != nil {
		w.Result = bt.Result{Err: err}
		return done
	}
	if !finished {
		inOne := write.Kind == bt.Plain && write.Idempotency == nil && len(write.Mutations)+2 <= bt.MaxMutations &&
			!slices.ContainsFunc(write.Mutations, isAggregate)
		move := []*pb.Mutation{meta.SetSeal, meta.SetToken()}
		if inOne {
			move = append(move, write.Mutations...)
		}
		res := wr.tables.Target.Apply(ctx, bt.Write{
			Kind: bt.Conditional, Key: write.Key, Predicate: meta.AnyIntent, Mutations: move[:1], Else: move,
		})
		if res.Err == nil && res.Matched {
			return blocked
		}
		w.Result = (bt.Result{Err: res.Err})
		if res.Err != nil || inOne {
			return done
		}
	}
	w.Result = wr.forward(ctx, w.Key, write, dropped)
	return done
}

func isAggregate(mut *pb.Mutation) bool {
	return mut.GetAddToCell() != nil || mut.GetMergeToCell() != nil
}

// forward sends a lowered write, of which the exclusions may have left nothing, to its home.
func (wr *Writer) forward(
	ctx context.Context, key string, w bt.Write, dropped []*pb.ReadModifyWriteRule,
) (res bt.Result) {
	switch {
	case len(w.Mutations)+len(w.Else)+len(w.Rules) > 0:
		res = wr.tables.Target.Apply(ctx, w)
	case w.Kind == bt.Conditional:
		found, err := wr.tables.Target.Row(ctx, w.Key, w.Predicate)
		res = bt.Result{Matched: len(found.Cells) > 0, Err: err}
	}
	if w.Kind == bt.ReadModifyWrite && res.Err == nil {
		res.Row, res.Err = wr.withDropped(key, res.Row, dropped)
	}
	return res
}

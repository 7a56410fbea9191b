package writer

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// writeStuck answers writes to a target row that has an intent which no sync can clear, for the reason
// in cause. It takes one source row at a time, so that the one at fault fails no other.
func (wr *Writer) writeStuck(ctx context.Context, writes []*Request, cause error) error {
	cause = bt.Annotate(cause, "the row cannot be moved to the target until it is deleted or replaced")
	// A member of the first protocol takes no row for at home while its target row has any intent.
	if wr.lease.View().Protocol < log.Protocol2 {
		return bt.Annotate(cause, "run `"+suggest.Init.Line(wr.cfg)+"` once every proxy has been upgraded")
	}
	for _, same := range byKey(writes) {
		try := func() (outcome, error) {
			return wr.inFlight(ctx, same, func(ctx context.Context, flight control.Flight) outcome {
				if flight.Closed(same[0].owner.Tenant) { // no intent is left
					return wr.tryHome(ctx, same, flight)
				}
				return wr.tryStuck(ctx, same, cause)
			})
		}
		if err := wr.persist(ctx, try, func() error { return nil }); err != nil {
			for _, w := range same {
				w.Result = bt.Result{Err: err}
			}
		}
	}
	return nil
}

// stuckRows remembers target rows that could not be settled, so that each write to a neighbour of the
// row at fault does not read that row again. Writing to any row as if it were stuck is correct.
type stuckRows struct {
	mu     sync.Mutex
	causes map[string]error
	since  time.Time
}

const (
	maxStuckRows = 1024
	stuckMemory  = time.Minute
)

func (s *stuckRows) add(row string, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.causes) == 0 || len(s.causes) == maxStuckRows {
		s.causes = map[string]error{}
		s.since = time.Now()
	}
	s.causes[row] = cause
}

func (s *stuckRows) cause(row string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.since) > stuckMemory {
		s.causes = nil
	}
	return s.causes[row]
}

// tryStuck is tryHome for writes to one source row, when its target row has an intent that
// no sync can clear. cause is why.
//
// Once the target row is sealed and a source row's intents have expired, that row can no longer change
// in the source. So a write is applied to what the source holds, and stored together with the clearing
// of those intents: the home moves with the write that makes the row fit. A row with no intent of its
// own is already at home, whatever becomes of its neighbours.
func (wr *Writer) tryStuck(ctx context.Context, writes []*Request, cause error) outcome {
	w := writes[0]
	rowMeta, data, err := wr.readStuck(ctx, writes)
	if err != nil {
		return fail(writes, err)
	}
	if len(rowMeta.Intents) == 0 && !wr.mapper.Layout.Native() { // others may be writing it without the token
		return wr.swap(ctx, writes, false)
	}
	own := slices.DeleteFunc(slices.Clone(rowMeta.Intents), func(in meta.Intent) bool { return in.Key != w.Key })
	if !rowMeta.Sealed || slices.ContainsFunc(own, func(in meta.Intent) bool { return !in.Expired(&wr.cfg) }) {
		return wr.block(ctx, writes, &rowMeta)
	}
	var muts []*pb.Mutation
	switch {
	case wr.mapper.Layout.Native() && !w.replacesRow():
		return fail(writes, cause)
	case wr.mapper.Layout.Native():
		muts, err = wr.lowerMutations(w.Key, w.Mutations, false)
		w.Result = bt.Result{}
	case len(own) == 0:
		muts = wr.applyAll(writes, func(w *Request) edit { return wr.stored(w, data) })
	default:
		source := edit{Row: row.Row{Key: w.Key}}
		found, err := wr.tables.Source.Row(ctx, w.Key, nil)
		if err != nil && !bt.RowFault(err) {
			return fail(writes, err)
		}
		source.Cells = wr.mapper.Rules.Keep(nil, found)
		source.err = err
		muts = wr.applyAll(writes, func(*Request) edit { return source })
	}
	if err != nil {
		return fail(writes, err)
	}
	if len(muts) == 0 {
		return done
	}
	for _, in := range own {
		muts = append(muts, in.Clear(meta.Family))
	}
	return wr.writeUnless(ctx, writes, meta.TokenChanged(rowMeta.Token), meta.AppendToken(muts, meta.NewToken()))
}

func (wr *Writer) readStuck(ctx context.Context, writes []*Request) (meta.Row, []row.Cell, error) {
	if !wr.mapper.Layout.Native() {
		return wr.readSlots(ctx, writes)
	}
	rowMeta, err := meta.Read(ctx, wr.tables.Target, writes[0].slot.Row)
	return rowMeta, nil, err
}

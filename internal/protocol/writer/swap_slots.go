package writer

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// slotSwap is a compare-and-set that is conditional on the packed columns that it read, not on the row's token.
// So writers of an entity's other rows, or of a row's other families, are never in its way, and it leaves nothing
// in the row that Bigtable would not collect with the data.
//
// The token also shuts out syncs. So a row must first have moved (see meta.Move), unless the migration has
// finished and no sync is left.
type slotSwap struct {
	writes []*Request
	guard  mapper.Guard
	muts   []*pb.Mutation
	moved  bool
}

// swapSlots stores muts, which were worked out from what was read, on condition that it still holds.
func (wr *Writer) swapSlots(
	ctx context.Context, writes []*Request, read *slotsRead, muts []*pb.Mutation, finished bool,
) outcome {
	s := slotSwap{writes: writes, muts: muts, moved: finished || read.meta.Moved()}
	for _, same := range byKey(writes) {
		slot := same[0].slot
		s.guard.Add(slot, familiesNeeded(read.shape, same), read.of(slot))
	}
	if s.guard.AllAbsent() {
		return wr.swapAbsent(ctx, &s, s.guard.Appeared(read.data))
	}
	return wr.swapPresent(ctx, &s)
}

// swapAbsent takes one call, as the move has a condition of the same kind: that something is not there.
func (wr *Writer) swapAbsent(ctx context.Context, s *slotSwap, spoilt *pb.RowFilter) outcome {
	if !s.moved {
		s.muts = append(s.muts, meta.Move()...)
		spoilt = either(meta.AnyIntent, spoilt)
	}
	write := bt.Write{Kind: bt.Conditional, Key: s.writes[0].slot.Row, Predicate: spoilt, Else: s.muts}
	if spoilt == nil {
		write = bt.Write{Kind: bt.Plain, Key: write.Key, Mutations: s.muts}
	}
	if tooLarge(s.writes, &write) {
		return fail(s.writes, errTooLarge)
	}
	return wr.send(ctx, s.writes, write, false)
}

func either(a, b *pb.RowFilter) *pb.RowFilter {
	if b == nil {
		return a
	}
	return bt.Interleave(a, b)
}

func (wr *Writer) swapPresent(ctx context.Context, s *slotSwap) outcome {
	muts := append(s.guard.Cleanup(), s.muts...)
	write := bt.Write{Kind: bt.Conditional, Key: s.writes[0].slot.Row, Predicate: s.guard.Unchanged(), Mutations: muts}
	if tooLarge(s.writes, &write) {
		return fail(s.writes, errTooLarge)
	}
	if prepare, needed := s.preparation(); needed {
		switch res := wr.tables.Target.Apply(ctx, prepare); {
		case res.Err != nil:
			return fail(s.writes, res.Err)
		case res.Matched:
			return lost
		}
	}
	return wr.send(ctx, s.writes, write, true)
}

// preparation returns what must go before a swap of columns that are present. It changes no row's cells.
func (s *slotSwap) preparation() (_ bt.Write, needed bool) {
	row := s.writes[0].slot.Row
	muts := s.guard.Placeholders()
	if s.moved {
		return bt.Write{Kind: bt.Plain, Key: row, Mutations: muts}, len(muts) > 0
	}
	return bt.Write{Kind: bt.Conditional, Key: row, Predicate: meta.AnyIntent, Else: append(muts, meta.Move()...)}, true
}

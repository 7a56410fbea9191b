package writer

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// Where a row is stored by family, a write at home is conditional on the packed columns that it read, not on the
// row's token. So writers of an entity's other rows, or of a row's other families, are never in its way, and it
// leaves nothing in the row that Bigtable would not collect with the data.
//
// The token is what shuts out syncs, though. So the row must first have moved (see meta.Move), unless its tenant
// has finished and no sync is left.

// swapSlots stores muts, which were worked out from what was read, on condition that this still holds.
func (wr *Writer) swapSlots(
	ctx context.Context, writes []*Request, read *slotsRead, muts []*pb.Mutation, finished bool,
) outcome {
	if !finished && !read.meta.Moved() {
		return wr.move(ctx, writes, read, muts)
	}
	var guard mapper.Guard
	for _, same := range byKey(writes) {
		slot := same[0].slot
		guard.Add(slot, familiesNeeded(read.shape, same), read.of(slot))
	}
	row := writes[0].slot.Row
	switch {
	case guard.Empty():
		return wr.send(ctx, writes, bt.Write{Kind: bt.Plain, Key: row, Mutations: muts}, false)
	case guard.AllAbsent():
		return wr.writeUnless(ctx, writes, guard.Appeared(read.data), muts)
	}
	muts = append(guard.Cleanup(), muts...)
	write := bt.Write{Kind: bt.Conditional, Key: row, Predicate: guard.Unchanged(), Mutations: muts}
	if placeholders := guard.Placeholders(); len(placeholders) > 0 && !tooLarge(writes, &write) {
		if err := wr.tables.Target.Mutate(ctx, row, placeholders...); err != nil {
			return fail(writes, err)
		}
	}
	return wr.send(ctx, writes, write, true)
}

// move makes the first write at a row's home. Until the row has moved, whatever changes it changes its token, so
// that is condition enough.
//
// But writes at the last rung leave the token alone, and may begin once every member has acknowledged the close.
// From the close on, the row therefore moves by itself, and the write is tried again.
func (wr *Writer) move(ctx context.Context, writes []*Request, read *slotsRead, muts []*pb.Mutation) outcome {
	if !wr.lease.View().Closed(writes[0].owner.Tenant) {
		spoilt := bt.Interleave(meta.AnyIntent, meta.TokenChanged(read.meta.Token))
		return wr.writeUnless(ctx, writes, spoilt, append(muts, meta.Move()...))
	}
	alone := bt.Write{Kind: bt.Conditional, Key: writes[0].slot.Row, Predicate: meta.AnyIntent, Else: meta.Move()}
	if res := wr.tables.Target.Apply(ctx, alone); res.Err != nil {
		return fail(writes, res.Err)
	}
	return lost
}

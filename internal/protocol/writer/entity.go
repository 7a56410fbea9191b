package writer

import (
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
)

const (
	// mostSlots is how many source rows one compare-and-set is first tried with.
	mostSlots = 4096
	// guardedSlots is about how many one predicate can name.
	guardedSlots = 128
)

// errTooLarge says that one compare-and-set cannot carry so many source rows. No caller ever sees it.
var errTooLarge = bt.Refusal(errors.New("too many rows for one write"))

func severalRows(writes []*Request) bool {
	return slices.ContainsFunc(writes, func(w *Request) bool { return w.Key != writes[0].Key })
}

// tooLarge reports whether the write that stores several source rows must be divided.
func tooLarge(writes []*Request, write *bt.Write) bool {
	if !severalRows(writes) {
		return false
	}
	muts := slices.Concat(write.Mutations, write.Else)
	size := 0
	for _, mut := range muts {
		size += proto.Size(mut)
	}
	return len(muts) > mapper.PartMutations() || size > mapper.PartBytes || proto.Size(write.Predicate) > bt.MaxFilterSize
}

// writeEntity gives their results to writes that share a target row, whose cells Bigtable cannot see. The entries of
// a bulk write are atomic only one by one, so it takes as many compare-and-sets as their size needs.
func (wr *Writer) writeEntity(ctx context.Context, writes []*Request) {
	rows := byKey(writes)
	slices.SortFunc(rows, func(a, b []*Request) int { return strings.Compare(a[0].slot.Column, b[0].slot.Column) })
	wr.writeInParts(ctx, rows, mostSlots)
}

// writeInParts writes the source rows of one entity, n at a time.
func (wr *Writer) writeInParts(ctx context.Context, rows [][]*Request, n int) {
	for part := range slices.Chunk(rows, n) {
		writes := slices.Concat(part...)
		if err := wr.writeInTurn(ctx, writes); err != nil {
			fail(writes, err)
		}
		if errors.Is(writes[0].Result.Err, errTooLarge) {
			wr.writeInParts(ctx, part, min(guardedSlots, (len(part)+1)/2))
		}
		endAll(writes)
	}
}

// writeInTurn queues behind the writers of this process that are sure to be in the way, and then tries until it is
// done. If it returns an error, nothing was applied.
func (wr *Writer) writeInTurn(ctx context.Context, writes []*Request) error {
	row := writes[0].slot.Row
	queue := wr.queueOf(writes)
	t := &turn{ctx: ctx, writes: writes}
	if lead, err := wr.rowQueues.wait(queue, t); !lead {
		return bt.Status(err)
	}
	defer wr.rowQueues.leave(queue)
	try := func() (outcome, error) { return wr.attemptShared(queue, t) }
	err := wr.persist(ctx, try, func() error { return wr.settle(ctx, row) })
	if rowsync.Stuck(err) {
		return wr.writeStuck(ctx, writes, err)
	}
	return err
}

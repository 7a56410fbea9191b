package writer

import (
	"context"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// lapsed reports whether a GC rule may have been relaxed without this member hearing of it. It then still
// hides what has expired, but removes nothing.
func (wr *Writer) lapsed() bool { return wr.lease.KeepsExpired() }

// swap applies writes under a layout whose cells Bigtable cannot see: it reads the slots, works out
// the results here, and writes them back if the row is still clean and has not changed. A write of
// unknown outcome is returned as an error, as trying again could apply it twice.
func (wr *Writer) swap(ctx context.Context, writes []*Request, finished bool) outcome {
	read, err := wr.readFor(ctx, writes)
	if err != nil {
		return fail(writes, err)
	}
	rowMeta := &read.meta
	if len(rowMeta.Intents) > 0 {
		return wr.block(ctx, writes, rowMeta)
	}
	muts := wr.applyAll(writes, func(w *Request) edit { return wr.decode(w, read.of(w.slot)) })
	switch {
	case !slices.Equal(read.shape.Families(), wr.mapper.Shape().Families()): // a family may not have been read
		return lost
	case len(muts) == 0: // nothing changes, and a clean row reads the same wherever its home is
		return done
	case read.shape.ByFamily:
		return wr.swapSlots(ctx, writes, read, muts, finished)
	}
	muts = append(muts, meta.SetToken())
	if !rowMeta.Sealed && !finished {
		muts = append(muts, meta.SetSeal)
	}
	return wr.writeUnless(ctx, writes, bt.Interleave(meta.AnyIntent, meta.TokenChanged(rowMeta.Token)), muts)
}

func fail(writes []*Request, err error) outcome {
	for _, w := range writes {
		w.Result = bt.Result{Err: err}
	}
	return done
}

// slotsRead is one reading of a target row.
type slotsRead struct {
	shape *mapper.Shape
	meta  meta.Row
	data  []row.Cell
	// bySlot holds data by its qualifier, if the layout is shared.
	bySlot map[string][]row.Cell
}

func (r *slotsRead) of(slot layout.Slot) []row.Cell {
	if r.bySlot == nil {
		return r.data
	}
	return r.bySlot[slot.Column]
}

// readFor reads the meta of the writes' target row, and at least what they need of their slots.
func (wr *Writer) readFor(ctx context.Context, writes []*Request) (*slotsRead, error) {
	read := &slotsRead{shape: wr.mapper.Shape()}
	slots := make([]layout.Slot, len(writes))
	for i, w := range writes {
		slots[i] = w.slot
	}
	found, err := wr.tables.Target.Row(ctx, slots[0].Row, wr.mapper.SlotsFilter(slots, familiesNeeded(read.shape, writes)))
	if err != nil {
		return read, err
	}
	read.meta, read.data, err = meta.Split(found.Cells)
	if wr.mapper.Layout.Shared() {
		read.bySlot = map[string][]row.Cell{}
		for _, c := range read.data {
			read.bySlot[string(c.Qualifier)] = append(read.bySlot[string(c.Qualifier)], c)
		}
	}
	return read, err
}

// readSlots is readFor, for writes to one source row.
func (wr *Writer) readSlots(ctx context.Context, writes []*Request) (meta.Row, []row.Cell, error) {
	read, err := wr.readFor(ctx, writes)
	return read.meta, read.data, err
}

func familiesNeeded(shape *mapper.Shape, writes []*Request) (families []string) {
	for _, w := range writes {
		if len(families) == len(shape.Families()) {
			break
		}
		families = shape.Union(families, shape.FamiliesNeeded(&w.Write))
	}
	return families
}

// stored returns a write's row as the target has it, given the data of its target row.
func (wr *Writer) stored(w *Request, data []row.Cell) edit {
	return wr.decode(w, wr.mapper.SlotCells(data, w.slot))
}

func (wr *Writer) decode(w *Request, stored []row.Cell) edit {
	e := edit{Row: row.Row{Key: w.Key}, fromTarget: true}
	e.Cells, e.err = wr.mapper.DecodeToRewrite(w.Key, stored)
	return e
}

// block seals a row that has intents.
func (wr *Writer) block(ctx context.Context, writes []*Request, rowMeta *meta.Row) outcome {
	if rowMeta.Sealed {
		return blocked
	}
	if err := wr.tables.Target.Mutate(ctx, writes[0].slot.Row, meta.SetSeal); err != nil {
		return fail(writes, err)
	}
	return blocked
}

func (wr *Writer) writeUnless(
	ctx context.Context, writes []*Request, spoilt *pb.RowFilter, muts []*pb.Mutation,
) outcome {
	write := bt.Write{Kind: bt.Conditional, Key: writes[0].slot.Row, Predicate: spoilt, Else: muts}
	return wr.send(ctx, writes, write, false)
}

// send makes the write that stores the results of writes. applied is the value of Matched that says that it did.
func (wr *Writer) send(ctx context.Context, writes []*Request, write bt.Write, applied bool) outcome {
	if tooLarge(writes, &write) {
		return fail(writes, errTooLarge)
	}
	switch res := wr.tables.Target.Apply(ctx, write); {
	case res.Err != nil:
		return fail(writes, res.Err)
	case res.Matched != applied:
		return lost
	}
	return done
}

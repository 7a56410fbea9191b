package writer

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// lapsed reports whether a GC rule may have been relaxed without this member hearing of it. It then still
// hides what has expired, but removes nothing.
func (wr *Writer) lapsed() bool { return wr.lease.View().Lapsed(time.Now()) }

// edit is a source row while writes are applied to it in memory.
type edit struct {
	row.Row
	err     error // why it could not be read
	changed bool
}

// swap applies writes under a layout whose cells Bigtable cannot see: it reads the slots, works out
// the results here, and writes them back if the row is still clean under the same token. A write of
// unknown outcome is returned as an error, as trying again could apply it twice.
func (wr *Writer) swap(ctx context.Context, writes []*Request, finished bool) outcome {
	rowMeta, data, err := wr.readSlots(ctx, writes)
	if err != nil {
		return fail(writes, err)
	}
	if len(rowMeta.Intents) > 0 {
		return wr.block(ctx, writes, &rowMeta)
	}
	muts := wr.applyAll(writes, func(w *Request) edit { return wr.stored(w, data) })
	if len(muts) == 0 { // nothing changes, and a clean row reads the same wherever its home is
		return done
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

// readSlots reads the meta of the writes' target row, and at least their slots.
func (wr *Writer) readSlots(ctx context.Context, writes []*Request) (meta.Row, []row.Cell, error) {
	slots := make([]layout.Slot, len(writes))
	for i, w := range writes {
		slots[i] = w.slot
	}
	found, err := wr.tables.Target.Row(ctx, slots[0].Row, wr.mapper.SlotsFilter(slots))
	if err != nil {
		return meta.Row{}, nil, err
	}
	return meta.Split(found.Cells)
}

// stored returns a write's row as the target has it.
func (wr *Writer) stored(w *Request, data []row.Cell) edit {
	e := edit{Row: row.Row{Key: w.Key}}
	e.Cells, e.err = wr.mapper.Decode(nil, w.Key, wr.mapper.SlotCells(data, w.slot))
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
	res := wr.tables.Target.Apply(ctx,
		bt.Write{Kind: bt.Conditional, Key: writes[0].slot.Row, Predicate: spoilt, Else: muts})
	switch {
	case res.Err != nil:
		return fail(writes, res.Err)
	case res.Matched:
		return lost
	}
	return done
}

// applyAll gives each write its result, and returns the mutations that store the slots that changed.
func (wr *Writer) applyAll(writes []*Request, before func(*Request) edit) (muts []*pb.Mutation) {
	for _, same := range byKey(writes) {
		e := before(same[0])
		_, stored, err := wr.applyToSlot(e, same)
		if err != nil { // one at a time, so that a write that the layout refuses fails alone
			for i, w := range same {
				if after, more, err := wr.applyToSlot(e, same[i:i+1]); err != nil {
					w.Result = bt.Result{Err: err}
				} else if len(more) > 0 {
					e = after
					stored = more
				}
			}
		}
		muts = append(muts, stored...)
	}
	return muts
}

// byKey groups writes by their source row, keeping their order.
func byKey(writes []*Request) (groups [][]*Request) {
	for _, w := range writes {
		i := slices.IndexFunc(groups, func(same []*Request) bool { return same[0].Key == w.Key })
		if i < 0 {
			i = len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], w)
	}
	return groups
}

// applyToSlot returns e after writes, and the mutations that store it if they changed it.
func (wr *Writer) applyToSlot(e edit, writes []*Request) (_ edit, stored []*pb.Mutation, err error) {
	e.changed = false
	for _, w := range writes {
		w.Result = wr.apply(&e, w)
	}
	if e.changed {
		stored, err = wr.mapper.AppendReplace(nil, writes[0].slot, mapper.Scope{}, e.Row, wr.lapsed())
	}
	return e, stored, err
}

// apply applies one write to e, as Bigtable would.
func (wr *Writer) apply(e *edit, w *Request) (res bt.Result) {
	schema, now := wr.mapper.Shape().Source, wr.cfg.Now()
	if len(w.Mutations)+len(w.Else)+len(w.Rules) == 0 {
		return bt.Result{Err: errEmptyWrite}
	}
	if e.err != nil && !w.replacesRow() {
		return bt.Result{Err: e.err}
	}
	seen := row.Row{Key: e.Key, Cells: wr.mapper.Live(e.Cells)}
	before := seen.Cells
	if wr.lapsed() {
		before = e.Cells
	}
	var after []row.Cell
	if w.Kind == bt.ReadModifyWrite {
		var changed []row.Cell
		changed, res.Err = eval.ReadModifyWrite(seen.Cells, w.Rules, schema, now)
		res.Row = eval.RowProto(row.Row{Key: e.Key, Cells: changed})
		after = eval.Overlay(before, changed)
	} else {
		var muts []*pb.Mutation
		muts, res = wr.choose(seen, &w.Write, schema)
		if len(muts) == 0 {
			return res
		}
		after, res.Err = eval.Mutate(before, muts, schema, now, wr.cfg.LiveTiming().Grace)
	}
	if res.Err != nil {
		return bt.Result{Err: res.Err}
	}
	e.Cells = wr.mapper.Rules.Keep(nil, row.Row{Key: e.Key, Cells: after})
	e.err = nil
	e.changed = true
	return res
}

// choose returns the mutations that w applies to r.
func (wr *Writer) choose(r row.Row, w *bt.Write, schema row.Schema) ([]*pb.Mutation, bt.Result) {
	if w.Kind == bt.Plain {
		return w.Mutations, bt.Result{}
	}
	for _, branch := range [][]*pb.Mutation{w.Mutations, w.Else} {
		if len(branch) > 0 {
			if err := eval.CheckMutations(branch, schema); err != nil {
				return nil, bt.Result{Err: err}
			}
		}
	}
	predicate, err := wr.mapper.Compile(w.Predicate)
	if err != nil {
		return nil, bt.Result{Err: err}
	}
	matched, err := predicate.Apply(r)
	switch {
	case err != nil:
		return nil, bt.Result{Err: err}
	case len(matched) > 0:
		return w.Mutations, bt.Result{Matched: true}
	}
	return w.Else, bt.Result{}
}

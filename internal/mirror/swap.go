package mirror

import (
	"context"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// edit is a source row while writes are applied to it in memory.
type edit struct {
	row.Row
	err     error // why it could not be read
	changed bool
}

// swap applies writes under a layout whose cells Bigtable cannot see: it reads the slots, works out
// the results here, and writes them back if the row is still clean under the same token. A write of
// unknown outcome is returned as an error, as trying again could apply it twice.
func (m *Mirror) swap(ctx context.Context, writes []*HomeWrite, finished bool) Attempt {
	meta, data, err := m.readSlots(ctx, writes)
	if err != nil {
		return fail(writes, err)
	}
	if len(meta.Intents) > 0 {
		return m.block(ctx, writes, &meta)
	}
	muts := m.applyAll(writes, func(w *HomeWrite) edit { return m.stored(w, data) })
	if len(muts) == 0 { // nothing changes, and a clean row reads the same wherever its home is
		return Done
	}
	if muts = append(muts, setToken()); !meta.Sealed && !finished {
		muts = append(muts, setSeal)
	}
	return m.writeUnless(ctx, writes, bt.Interleave(anyIntent, tokenChanged(meta.Token)), muts)
}

func fail(writes []*HomeWrite, err error) Attempt {
	for _, w := range writes {
		w.Result = bt.Result{Err: err}
	}
	return Done
}

// readSlots reads the meta of the writes' target row, and at least their slots.
func (m *Mirror) readSlots(ctx context.Context, writes []*HomeWrite) (Meta, []row.Cell, error) {
	slots := make([]layout.Slot, len(writes))
	for i, w := range writes {
		slots[i] = w.Slot
	}
	found, err := m.Target.Row(ctx, slots[0].Row, m.slotsFilter(slots))
	if err != nil {
		return Meta{}, nil, err
	}
	return split(found.Cells)
}

// stored returns a write's row as the target has it.
func (m *Mirror) stored(w *HomeWrite, data []row.Cell) edit {
	e := edit{Row: row.Row{Key: w.Key}}
	e.Cells, e.err = m.decode(nil, w.Key, m.slotCells(data, w.Slot))
	return e
}

// block seals a row that has intents.
func (m *Mirror) block(ctx context.Context, writes []*HomeWrite, meta *Meta) Attempt {
	if meta.Sealed {
		return Blocked
	}
	if err := m.Target.Mutate(ctx, writes[0].Slot.Row, setSeal); err != nil {
		return fail(writes, err)
	}
	return Blocked
}

func tokenChanged(token string) *pb.RowFilter {
	if token == "" {
		return anyToken
	}
	return bt.Chain(anyToken, bt.ValueIsNot([]byte(token)))
}

func (m *Mirror) writeUnless(ctx context.Context, writes []*HomeWrite, spoilt *pb.RowFilter, muts []*pb.Mutation) Attempt {
	res := m.Target.Apply(ctx, bt.Write{Kind: bt.Conditional, Key: writes[0].Slot.Row, Predicate: spoilt, Else: muts})
	switch {
	case res.Err != nil:
		return fail(writes, res.Err)
	case res.Matched:
		return Lost
	}
	return Done
}

// applyAll gives each write its result, and returns the mutations that store the slots that changed.
func (m *Mirror) applyAll(writes []*HomeWrite, before func(*HomeWrite) edit) (muts []*pb.Mutation) {
	for _, same := range ByKey(writes) {
		e := before(same[0])
		_, stored, err := m.applyToSlot(e, same)
		if err != nil { // one at a time, so that a write that the layout refuses fails alone
			for i, w := range same {
				if after, more, err := m.applyToSlot(e, same[i:i+1]); err != nil {
					w.Result = bt.Result{Err: err}
				} else if len(more) > 0 {
					e, stored = after, more
				}
			}
		}
		muts = append(muts, stored...)
	}
	return muts
}

// ByKey groups writes by their source row, keeping their order.
func ByKey(writes []*HomeWrite) (groups [][]*HomeWrite) {
	for _, w := range writes {
		i := slices.IndexFunc(groups, func(same []*HomeWrite) bool { return same[0].Key == w.Key })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], w)
	}
	return groups
}

// applyToSlot returns e after writes, and the mutations that store it if they changed it.
func (m *Mirror) applyToSlot(e edit, writes []*HomeWrite) (_ edit, stored []*pb.Mutation, err error) {
	e.changed = false
	for _, w := range writes {
		w.Result = m.apply(&e, w)
	}
	if e.changed {
		stored, err = m.appendReplace(nil, writes[0].Slot, Scope{}, e.Row)
	}
	return e, stored, err
}

// apply applies one write to e, as Bigtable would.
func (m *Mirror) apply(e *edit, w *HomeWrite) (res bt.Result) {
	schema, now := m.Shape().Source, m.Config.Now()
	if len(w.Mutations)+len(w.Else)+len(w.Rules) == 0 {
		return bt.Result{Err: errEmptyWrite}
	}
	if e.err != nil && !w.replacesRow() {
		return bt.Result{Err: e.err}
	}
	seen := row.Row{Key: e.Key, Cells: m.live(e.Cells)}
	before := seen.Cells
	if m.unsureOfRules() {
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
		if muts, res = m.choose(seen, &w.Write, schema); len(muts) == 0 {
			return res
		}
		after, res.Err = eval.Mutate(before, muts, schema, now, m.Config.Timing.Grace)
	}
	if res.Err != nil {
		return bt.Result{Err: res.Err}
	}
	e.Cells, e.err, e.changed = m.Rules.Keep(nil, row.Row{Key: e.Key, Cells: after}), nil, true
	return res
}

// choose returns the mutations that w applies to r.
func (m *Mirror) choose(r row.Row, w *bt.Write, schema row.Schema) ([]*pb.Mutation, bt.Result) {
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
	predicate, err := m.Compile(w.Predicate)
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

package mirror

import (
	"context"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/eval"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// edit is a source row while writes are applied to it in memory.
type edit struct {
	row.Row
	err     error // why it could not be decoded
	changed bool
}

// swap applies writes under a layout whose cells Bigtable cannot see: it reads the slots, works out
// the results here, and writes them back if the row is still clean under the same token. A write of
// unknown outcome is returned as an error, as trying again could apply it twice.
func (m *Mirror) swap(ctx context.Context, writes []*HomeWrite, finished bool) Attempt {
	fail := func(err error) Attempt {
		for _, w := range writes {
			w.Result = bt.Result{Err: err}
		}
		return Done
	}
	key, slots := writes[0].Slot.Row, make([]layout.Slot, len(writes))
	for i, w := range writes {
		slots[i] = w.Slot
	}
	found, err := m.Target.Row(ctx, key, m.slotsFilter(slots))
	if err != nil {
		return fail(err)
	}
	meta, data, err := split(found.Cells)
	if err != nil {
		return fail(err)
	}
	if len(meta.Intents) > 0 {
		if !meta.Sealed {
			if err := m.Target.Mutate(ctx, key, setSeal); err != nil {
				return fail(err)
			}
		}
		return Blocked
	}
	muts := m.applyAll(writes, data)
	if len(muts) == 0 { // nothing changes, and a clean row reads the same wherever its home is
		return Done
	}
	if muts = append(muts, setToken()); !meta.Sealed && !finished {
		muts = append(muts, setSeal)
	}
	changed := anyToken
	if meta.Token != "" {
		changed = bt.Chain(anyToken, bt.ValueIsNot([]byte(meta.Token)))
	}
	res := m.Target.Apply(ctx, bt.Write{Kind: bt.Conditional, Key: key, Predicate: bt.Interleave(anyIntent, changed), Else: muts})
	switch {
	case res.Err != nil:
		return fail(res.Err)
	case res.Matched:
		return Lost
	}
	return Done
}

// applyAll gives each write its result, and returns the mutations that store the slots that changed.
func (m *Mirror) applyAll(writes []*HomeWrite, data []row.Cell) (muts []*pb.Mutation) {
	var bySlot [][]*HomeWrite
	for _, w := range writes {
		i := slices.IndexFunc(bySlot, func(same []*HomeWrite) bool { return same[0].Key == w.Key })
		if i < 0 {
			i, bySlot = len(bySlot), append(bySlot, nil)
		}
		bySlot[i] = append(bySlot[i], w)
	}
	for _, same := range bySlot {
		e := edit{Row: row.Row{Key: same[0].Key}}
		e.Cells, e.err = m.decode(nil, e.Key, m.slotCells(data, same[0].Slot))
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
	if e.err != nil {
		// Deleting the row is the one thing that needs no knowledge of what it held.
		if w.Kind != bt.Plain || w.Mutations[0].GetDeleteFromRow() == nil {
			return bt.Result{Err: e.err}
		}
	}
	var after []row.Cell
	if w.Kind == bt.ReadModifyWrite {
		var changed []row.Cell
		if after, changed, res.Err = eval.ReadModifyWrite(e.Cells, w.Rules, schema, now); res.Err == nil {
			res.Row = eval.RowProto(row.Row{Key: e.Key, Cells: changed})
		}
	} else {
		var muts []*pb.Mutation
		if muts, res = choose(e.Row, &w.Write, schema); len(muts) == 0 {
			return res
		}
		after, res.Err = eval.Mutate(e.Cells, muts, schema, now)
	}
	if res.Err != nil {
		return bt.Result{Err: res.Err}
	}
	e.Cells, e.err, e.changed = m.Rules.Keep(nil, row.Row{Key: e.Key, Cells: after}), nil, true
	return res
}

// choose returns the mutations that w applies to r.
func choose(r row.Row, w *bt.Write, schema row.Schema) ([]*pb.Mutation, bt.Result) {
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
	predicate, err := eval.Compile(w.Predicate)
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

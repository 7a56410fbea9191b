package writer

import (
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

// edit is a source row while writes are applied to it in memory.
type edit struct {
	row.Row
	err     error // why it could not be read
	changed bool
	// fromTarget means that it was read from its slot, perhaps not all of it. Only the families in written
	// are then stored again.
	fromTarget bool
	written    []string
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
	if len(writes) == 1 {
		return [][]*Request{writes}
	}
	index := map[string]int{}
	for _, w := range writes {
		i, seen := index[w.Key]
		if !seen {
			i = len(groups)
			index[w.Key] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], w)
	}
	return groups
}

// applyToSlot returns e after writes, and the mutations that store it if they changed it.
func (wr *Writer) applyToSlot(e edit, writes []*Request) (_ edit, stored []*pb.Mutation, err error) {
	e.changed = false
	for rest := writes; len(rest) > 0; {
		rest = rest[wr.applyNext(&e, rest):]
	}
	if !e.fromTarget {
		e.written = wr.mapper.Shape().Families()
	}
	if e.changed {
		stored, err = wr.mapper.AppendFamilies(nil, writes[0].slot, e.written, e.Row, wr.lapsed())
	}
	return e, stored, err
}

// applyNext gives the first of writes their results, and returns how many. A long run of plain writes is applied as
// one, as each would otherwise copy the whole row.
func (wr *Writer) applyNext(e *edit, writes []*Request) (n int) {
	run := Request{}
	schema := wr.mapper.Shape().Source
	for len(writes) > 2*maxRiders && e.err == nil && n < len(writes) {
		w := writes[n]
		fits := len(run.Mutations)+len(w.Mutations) <= bt.MaxMutations
		if w.Kind != bt.Plain || !fits || eval.CheckMutations(w.Mutations, schema) != nil {
			break
		}
		run.Mutations = append(run.Mutations, w.Mutations...)
		n++
	}
	if n == 0 {
		writes[0].Result = wr.apply(e, writes[0])
		return 1
	}
	res := wr.apply(e, &run)
	for _, w := range writes[:n] {
		w.Result = res
	}
	return n
}

// apply applies one write to e, as Bigtable would.
func (wr *Writer) apply(e *edit, w *Request) (res bt.Result) {
	shape := wr.mapper.Shape()
	schema, now := shape.Source, wr.cfg.Now()
	if len(w.Mutations)+len(w.Else)+len(w.Rules) == 0 {
		return bt.Result{Err: errEmptyWrite}
	}
	if e.err != nil && !w.replacesRow() {
		return bt.Result{Err: e.err}
	}
	seen := row.Row{Key: e.Key, Cells: wr.mapper.Live(shape.Shown(e.Cells))}
	before := seen.Cells
	if wr.lapsed() {
		before = e.Cells
	}
	var after []row.Cell
	var muts []*pb.Mutation
	if w.Kind == bt.ReadModifyWrite {
		var changed []row.Cell
		changed, res.Err = eval.ReadModifyWrite(seen.Cells, w.Rules, schema, now)
		res.Row = eval.RowProto(row.Row{Key: e.Key, Cells: changed})
		after = eval.Overlay(before, changed)
	} else {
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
	e.written = shape.Union(e.written, shape.FamiliesWritten(muts, w.Rules))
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

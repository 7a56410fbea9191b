package mapper

import (
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// manyCells is the size past which even copy leaves out cells that await collection. A counter gains
// a version with each increment, and would otherwise soon need several writes to copy.
const manyCells = 10_000

// Encoder turns source rows into what their slots store, reusing its memory. It is not safe for
// concurrent use.
type Encoder struct {
	m            *Mapper
	at           time.Time
	checked      bool
	keepExpired  bool
	kept, stored []row.Cell
	// Excluded counts the cells left out so far, and ExcludedBytes their size.
	Excluded, ExcludedBytes int64
}

// NewEncoder returns an encoder that applies GC rules as of at.
func (m *Mapper) NewEncoder(at time.Time) *Encoder { return &Encoder{m: m, at: at} }

// Encode returns the cells of r's slot, which are none if nothing of r is to be copied. They are
// valid until the next call, and as long as r is.
func (e *Encoder) Encode(slot layout.Slot, r row.Row) (_ []row.Cell, err error) {
	m := e.m.Of(r.Key)
	shape := m.Shape()
	if !m.Rules.Empty() {
		before := r
		e.kept = slices.Grow(e.kept[:0], len(r.Cells))
		r.Cells = m.Rules.Keep(e.kept, r)
		if len(r.Cells) < len(before.Cells) {
			e.Excluded += int64(len(before.Cells) - len(r.Cells))
			e.ExcludedBytes += int64(before.Size() - r.Size())
		}
	}
	if !e.keepExpired && (!m.Layout.Native() || len(r.Cells) > manyCells) {
		r.Cells = eval.Collect(nil, r.Cells, shape.Kept, e.at)
	}
	if shape.finished && !e.keepExpired {
		r.Cells = shape.Shown(r.Cells)
	}
	for i := range r.Cells {
		family := r.Cells[i].Family
		if (i == 0 || family != r.Cells[i-1].Family) && !shape.Knows(family) && (!shape.finished || !shape.Hides(family)) {
			return nil, m.UnknownFamily(family)
		}
	}
	if len(r.Cells) == 0 || m.Layout.Native() {
		return r.Cells, nil
	}
	if err := shape.refuseAggregates(r); err != nil {
		return nil, err
	}
	encode := shape.codec.Encode
	if e.checked {
		encode = shape.codec.EncodeChecked
	}
	if e.stored, err = encode(e.stored[:0], slot, r); err != nil {
		return nil, bt.Refusal(err)
	}
	return e.stored, nil
}

// UnknownFamily is the error for a source family that was created after init.
func (m *Mapper) UnknownFamily(family string) error {
	return status.Errorf(codes.FailedPrecondition, "btmigrate: family %q is not part of the migration: run `%s` again",
		family, suggest.Init.Line(m.Config))
}

// AddBlind adds to batch an entry that writes cells over whatever is in their slot. Repeating it changes
// nothing. It never touches the meta family. There may be no more cells than [BlindPart] returns.
func (m *Mapper) AddBlind(batch *bt.Batch, slot layout.Slot, cells []row.Cell) error {
	shape := m.At(slot).Shape()
	if shape.ByFamily {
		return batch.Add(slot.Row, replaceColumns(cells))
	}
	if !shape.aggregates {
		batch.SetCells(slot.Row, cells)
		return nil
	}
	tick := int64(1000)
	if shape.Target.Micros {
		tick = 1
	}
	var muts []*pb.Mutation
	for _, c := range cells {
		if shape.isAggregate(c.Family) {
			muts = append(muts, bt.DeleteColumn(c.Family, c.Qualifier, c.Timestamp, max(0, c.Timestamp+tick)))
		}
	}
	return batch.Add(slot.Row, shape.appendCells(muts, cells))
}

// replaceColumns returns mutations that make packed cells the only versions of their columns. An earlier one has
// another timestamp, and may have a later one.
func replaceColumns(cells []row.Cell) []*pb.Mutation {
	muts := make([]*pb.Mutation, 0, 2*len(cells))
	for i, c := range cells {
		if i == 0 || c.Family != cells[i-1].Family {
			muts = append(muts, bt.DeleteColumn(c.Family, c.Qualifier, 0, 0))
		}
		muts = append(muts, bt.Set(c.Family, c.Qualifier, c.Timestamp, c.Value))
	}
	return muts
}

func (s *Shape) isAggregate(family string) bool {
	if !s.aggregates {
		return false
	}
	f := s.Target.Family(family)
	return f != nil && f.Aggregate
}

// appendCells appends mutations that write cells into a place that has been cleared.
func (s *Shape) appendCells(muts []*pb.Mutation, cells []row.Cell) []*pb.Mutation {
	for _, c := range cells {
		if s.isAggregate(c.Family) {
			muts = append(muts, bt.Merge(c))
		} else {
			muts = append(muts, bt.Set(c.Family, c.Qualifier, c.Timestamp, c.Value))
		}
	}
	return muts
}

// AppendClear appends mutations that empty the part of a slot that scope covers.
func (m *Mapper) AppendClear(muts []*pb.Mutation, slot layout.Slot, scope Scope) []*pb.Mutation {
	target := m.Shape().Target
	for _, sp := range scope.spans {
		switch {
		case target.Family(sp.family) == nil:
		case sp.wholeFamily:
			muts = append(muts, m.clearFamily(sp.family, slot))
		default:
			muts = append(muts, bt.DeleteColumn(sp.family, []byte(sp.qualifier), sp.start, sp.end))
		}
	}
	if !scope.partial {
		for _, f := range target.Families {
			muts = append(muts, m.clearFamily(f.Name, slot))
		}
	}
	return muts
}

func (m *Mapper) clearFamily(family string, slot layout.Slot) *pb.Mutation {
	if m.Layout.Shared() {
		return bt.DeleteColumn(family, []byte(slot.Column), 0, 0)
	}
	return bt.DeleteFamily(family)
}

// AppendReplace appends mutations that make the part of a slot that scope covers hold r. A user's
// layout is checked here, as no sweep follows to catch what it loses. A member whose lease has lapsed
// must keep expired cells, as a GC rule may have been relaxed without its hearing of it.
func (m *Mapper) AppendReplace(
	muts []*pb.Mutation, slot layout.Slot, scope Scope, r row.Row, keepExpired bool,
) ([]*pb.Mutation, error) {
	m = m.At(slot)
	encoder := Encoder{m: m, at: m.Config.Now().Add(-m.Config.LiveTiming().Grace), checked: true, keepExpired: keepExpired}
	cells, err := encoder.Encode(slot, r)
	if err != nil {
		return nil, err
	}
	return m.Shape().appendCells(m.AppendClear(muts, slot, scope), cells), nil
}

// SlotCells returns the cells of one slot among a target row's data.
func (m *Mapper) SlotCells(data []row.Cell, slot layout.Slot) []row.Cell {
	if !m.At(slot).Layout.Shared() {
		return data
	}
	var cells []row.Cell
	for _, c := range data {
		if string(c.Qualifier) == slot.Column {
			cells = append(cells, c)
		}
	}
	return cells
}

// Decode returns the source row that a slot stores, with any cells that have expired.
func (m *Mapper) Decode(dst []row.Cell, key string, stored []row.Cell) ([]row.Cell, error) {
	cells, err := m.decodeAll(dst, key, stored)
	return m.Shape().withoutDropped(cells), err
}

// DecodeToRewrite is [Mapper.Decode] that leaves in a finished table's dropped families. Like expired cells, they
// must be stored again by a translator that may have missed a change.
func (m *Mapper) DecodeToRewrite(key string, stored []row.Cell) ([]row.Cell, error) {
	if m.Shape().finished {
		return m.decodeAll(nil, key, stored)
	}
	return m.Decode(nil, key, stored)
}

func (m *Mapper) decodeAll(dst []row.Cell, key string, stored []row.Cell) ([]row.Cell, error) {
	m = m.Of(key)
	if len(stored) == 0 || m.Layout.Native() {
		return stored, nil
	}
	cells, err := m.Shape().codec.Decode(dst, key, stored)
	if err != nil {
		return nil, status.Errorf(codes.DataLoss, "btmigrate: row %q cannot be read from the target: %v", key, err)
	}
	return cells, nil
}

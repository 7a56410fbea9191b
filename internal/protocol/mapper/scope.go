package mapper

import (
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// Scope is the part of a row that some writes may have changed. The zero Scope is the whole row.
//
// Each cell is kept right on its own: every write to it leaves an intent that only a sync covering
// that cell can clear. So a sync may leave the rest of the row alone.
type Scope struct {
	partial bool
	spans   []span // no two overlap
}

// span is one column from start up to end (zero: no bound), or a whole family.
type span struct {
	family, qualifier string
	wholeFamily       bool
	start, end        int64
}

// A scope is read with one filter, so it is widened to the whole row past these.
const (
	maxSpans     = 32
	maxSpanBytes = 4 << 10
)

// Nothing is the scope of a write that certainly did not happen.
var Nothing = Scope{partial: true}

// Partial reports whether s is less than the whole row.
func (s Scope) Partial() bool { return s.partial }

// Empty reports whether s holds no cell.
func (s Scope) Empty() bool { return s.partial && len(s.spans) == 0 }

// ScopeOf returns what w changed, given its result. It began at began.
func (m *Mapper) ScopeOf(w *bt.Write, res bt.Result, began time.Time) Scope {
	m = m.Of(w.Key)
	muts := w.Mutations
	if w.Kind == bt.Conditional && !res.Matched {
		muts = w.Else
	}
	switch {
	case !bt.Definite(res.Err):
		return Scope{}
	case res.Err != nil, w.Kind != bt.ReadModifyWrite && len(muts) == 0:
		return Nothing
	case m.Shape().ByFamily:
		return familiesScope(muts, w.Rules)
	case !m.Layout.Native():
		return Scope{}
	}
	s := Nothing
	for _, family := range res.Row.GetFamilies() {
		for _, column := range family.Columns {
			for _, cell := range column.Cells {
				s.add(cellSpan(family.Name, column.Qualifier, cell.TimestampMicros))
			}
		}
	}
	// Bigtable's clock, like every other, is within the grace period of ours.
	earliest := max(0, began.Add(-m.Config.LiveTiming().Grace).UnixMilli()*1000)
	for _, mut := range muts {
		sp, ok := spanOf(mut, earliest)
		if !ok {
			return Scope{}
		}
		s.add(sp)
	}
	return s
}

// familiesScope covers the whole of each family that mutations or rules name.
func familiesScope(muts []*pb.Mutation, rules []*pb.ReadModifyWriteRule) Scope {
	if slices.ContainsFunc(muts, deletesRow) {
		return Scope{}
	}
	s := Nothing
	for _, mut := range muts {
		s.add(span{family: familyOf(mut), wholeFamily: true})
	}
	for _, rule := range rules {
		s.add(span{family: rule.GetFamilyName(), wholeFamily: true})
	}
	return s
}

// cellSpan covers the whole millisecond, as Bigtable may round a timestamp down.
func cellSpan(family string, qualifier []byte, timestamp int64) span {
	start := max(0, timestamp-timestamp%1000)
	return span{family: family, qualifier: string(qualifier), start: start, end: max(0, start+1000)}
}

func spanOf(mut *pb.Mutation, earliest int64) (span, bool) {
	aggregate := func(family string, qualifier, timestamp *pb.Value) (span, bool) {
		q, okQ := qualifier.GetKind().(*pb.Value_RawValue)
		t, okT := timestamp.GetKind().(*pb.Value_RawTimestampMicros)
		if !okQ || !okT || t.RawTimestampMicros < 0 {
			return span{family: family, wholeFamily: true}, true
		}
		return cellSpan(family, q.RawValue, t.RawTimestampMicros), true
	}
	switch k := mut.GetMutation().(type) {
	case *pb.Mutation_SetCell_:
		if k.SetCell.TimestampMicros < 0 {
			return span{family: k.SetCell.FamilyName, qualifier: string(k.SetCell.ColumnQualifier), start: earliest}, true
		}
		return cellSpan(k.SetCell.FamilyName, k.SetCell.ColumnQualifier, k.SetCell.TimestampMicros), true
	case *pb.Mutation_AddToCell_:
		return aggregate(k.AddToCell.FamilyName, k.AddToCell.ColumnQualifier, k.AddToCell.Timestamp)
	case *pb.Mutation_MergeToCell_:
		return aggregate(k.MergeToCell.FamilyName, k.MergeToCell.ColumnQualifier, k.MergeToCell.Timestamp)
	case *pb.Mutation_DeleteFromColumn_:
		// The whole column: a delete can uncover old versions that only one side has collected.
		return span{family: k.DeleteFromColumn.FamilyName, qualifier: string(k.DeleteFromColumn.ColumnQualifier)}, true
	case *pb.Mutation_DeleteFromFamily_:
		return span{family: k.DeleteFromFamily.FamilyName, wholeFamily: true}, true
	}
	return span{}, false
}

func (s *Scope) add(sp span) {
	if !s.partial {
		return
	}
	size := len(sp.qualifier)
	for i := range s.spans {
		old := &s.spans[i]
		size += len(old.qualifier)
		switch {
		case old.family != sp.family:
		case old.wholeFamily:
			return
		case !sp.wholeFamily && old.qualifier == sp.qualifier:
			old.start = min(old.start, sp.start)
			if old.end != 0 && (sp.end == 0 || sp.end > old.end) {
				old.end = sp.end
			}
			return
		}
	}
	if sp.wholeFamily {
		s.spans = slices.DeleteFunc(s.spans, func(old span) bool { return old.family == sp.family })
	}
	s.spans = append(s.spans, sp)
	if len(s.spans) > maxSpans || size > maxSpanBytes {
		*s = Scope{}
	}
}

// Union returns a scope that covers both.
func (s Scope) Union(o Scope) Scope {
	if !s.partial || !o.partial {
		return Scope{}
	}
	s.spans = slices.Clone(s.spans)
	for _, sp := range o.spans {
		s.add(sp)
	}
	return s
}

// Contains reports whether a cell is in s.
func (s Scope) Contains(c *row.Cell) bool {
	for i := range s.spans {
		sp := &s.spans[i]
		if sp.family == c.Family && (sp.wholeFamily ||
			sp.qualifier == string(c.Qualifier) && c.Timestamp >= sp.start && (sp.end == 0 || c.Timestamp < sp.end)) {
			return true
		}
	}
	return !s.partial
}

// Filter passes the cells in s.
func (s Scope) Filter() *pb.RowFilter {
	if !s.partial {
		return nil
	}
	filters := make([]*pb.RowFilter, len(s.spans))
	for i, sp := range s.spans {
		switch {
		case sp.wholeFamily:
			filters[i] = bt.Columns(sp.family, row.Range{})
		case sp.start == 0 && sp.end == 0:
			filters[i] = bt.Column(sp.family, sp.qualifier)
		default:
			filters[i] = bt.Chain(bt.Column(sp.family, sp.qualifier), bt.Times(sp.start, sp.end))
		}
	}
	return bt.Interleave(filters...)
}

// Size estimates the memory that s holds.
func (s Scope) Size() int {
	n := 0
	for _, sp := range s.spans {
		n += 56 + len(sp.qualifier)
	}
	return n
}

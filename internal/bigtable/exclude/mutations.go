package exclude

import (
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// Mutations returns the mutations of the row key that apply to a table without the excluded data,
// which is muts itself if all do. touched reports that one of the others wrote data; deletes in an
// excluded row or family are dropped without setting it.
func (r *Rules) Mutations(key string, muts []*pb.Mutation) (kept []*pb.Mutation, touched bool) {
	if r.Key(key) {
		return nil, slices.ContainsFunc(muts, writes)
	}
	if !r.HasCellRules() || !slices.ContainsFunc(muts, r.drops) {
		return muts, false
	}
	for _, m := range muts {
		if !r.drops(m) {
			kept = append(kept, m)
		} else if writes(m) {
			touched = true
		}
	}
	return kept, touched
}

func writes(m *pb.Mutation) bool {
	return m.GetSetCell() != nil || m.GetAddToCell() != nil || m.GetMergeToCell() != nil
}

func (r *Rules) drops(m *pb.Mutation) bool {
	switch m := m.GetMutation().(type) {
	case *pb.Mutation_SetCell_:
		c := m.SetCell
		return r.Column(c.GetFamilyName(), c.GetColumnQualifier()) || r.tooOld(c.GetTimestampMicros())
	case *pb.Mutation_AddToCell_:
		return r.dropsAggregate(m.AddToCell)
	case *pb.Mutation_MergeToCell_:
		return r.dropsAggregate(m.MergeToCell)
	case *pb.Mutation_DeleteFromColumn_:
		return r.Family(m.DeleteFromColumn.GetFamilyName())
	case *pb.Mutation_DeleteFromFamily_:
		return r.Family(m.DeleteFromFamily.GetFamilyName())
	}
	return false
}

// aggregateWrite is an AddToCell or a MergeToCell.
type aggregateWrite interface {
	GetFamilyName() string
	GetColumnQualifier() *pb.Value
	GetTimestamp() *pb.Value
}

func (r *Rules) dropsAggregate(w aggregateWrite) bool {
	ts, stamped := w.GetTimestamp().GetKind().(*pb.Value_RawTimestampMicros)
	return r.Column(w.GetFamilyName(), w.GetColumnQualifier().GetRawValue()) ||
		(stamped && r.tooOld(ts.RawTimestampMicros))
}

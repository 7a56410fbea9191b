package mapper

import (
	"bytes"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// maxReplayBytes bounds what is kept of one write. The cells of a larger one are read back from the source.
const maxReplayBytes = 4 << 20

// Replay is a write as the target takes it. It leaves each cell that it touches as the write left that cell in the
// source, whatever either table held before. It shares no memory with the application's request.
type Replay struct {
	Mutations []*pb.Mutation
	// Size estimates the memory that it holds.
	Size int
}

// Stamps returns the cells that r sets, with only their families and timestamps.
func (r *Replay) Stamps() (cells []row.Cell) {
	for _, mut := range r.Mutations {
		if set := mut.GetSetCell(); set != nil {
			cells = append(cells, row.Cell{Family: set.FamilyName, Timestamp: set.TimestampMicros})
		}
	}
	return cells
}

// ReplayOf returns the replay of a write that had the result res, or nil if only a read of the source can tell what
// the write did.
func (m *Mapper) ReplayOf(w *bt.Write, res bt.Result) *Replay {
	m = m.Of(w.Key)
	// The source answers a repeated idempotency token with success, and may apply nothing.
	if res.Err != nil || !m.Layout.Native() || w.Idempotency != nil {
		return nil
	}
	muts := w.Mutations
	switch {
	case w.Kind == bt.ReadModifyWrite:
		muts = setsOf(res.Row)
		if len(muts) == 0 {
			return nil
		}
	case w.Kind == bt.Conditional && !res.Matched:
		muts = w.Else
	}
	muts, _ = m.Rules.Mutations(w.Key, muts)
	replay := &Replay{Mutations: make([]*pb.Mutation, 0, len(muts))}
	for _, mut := range muts {
		if !m.addToReplay(replay, mut) {
			return nil
		}
	}
	return replay
}

// setsOf returns the mutations that store the cells of a read-modify-write's answer.
func setsOf(answer *pb.Row) (muts []*pb.Mutation) {
	for _, family := range answer.GetFamilies() {
		for _, column := range family.Columns {
			for _, cell := range column.Cells {
				muts = append(muts, bt.Set(family.Name, column.Qualifier, cell.TimestampMicros, cell.Value))
			}
		}
	}
	return muts
}

// addToReplay adds a copy of mut to r, and reports whether it could. An aggregate's cell depends on what it held,
// so that is never replayed.
func (m *Mapper) addToReplay(r *Replay, mut *pb.Mutation) bool {
	const mutationBytes = 256
	shape := m.Shape()
	r.Size += mutationBytes
	switch kind := mut.GetMutation().(type) {
	case *pb.Mutation_SetCell_:
		set := kind.SetCell
		r.Size += len(set.ColumnQualifier) + len(set.Value)
		if r.Size > maxReplayBytes || !shape.replaysSet(set) {
			return false
		}
		r.Mutations = append(r.Mutations,
			bt.Set(set.FamilyName, bytes.Clone(set.ColumnQualifier), set.TimestampMicros, bytes.Clone(set.Value)))
	case *pb.Mutation_DeleteFromColumn_:
		del := kind.DeleteFromColumn
		start := del.TimeRange.GetStartTimestampMicros()
		end := del.TimeRange.GetEndTimestampMicros()
		if !shape.replaysDelete(del.FamilyName, start, end) {
			return false
		}
		r.Size += len(del.ColumnQualifier)
		r.Mutations = append(r.Mutations, bt.DeleteColumn(del.FamilyName, bytes.Clone(del.ColumnQualifier), start, end))
	case *pb.Mutation_DeleteFromFamily_:
		if !shape.Knows(kind.DeleteFromFamily.FamilyName) {
			return false
		}
		r.Mutations = append(r.Mutations, bt.DeleteFamily(kind.DeleteFromFamily.FamilyName))
	case *pb.Mutation_DeleteFromRow_: // which must leave the meta family
		r.Mutations = m.AppendClear(r.Mutations, layout.Slot{}, Scope{})
	default:
		return false
	}
	return r.Size <= maxReplayBytes
}

func (s *Shape) replaysSet(set *pb.Mutation_SetCell) bool {
	return s.Knows(set.FamilyName) && !s.isAggregate(set.FamilyName) && s.exact(set.TimestampMicros)
}

// replaysDelete reports whether a delete leaves a column the same in both tables. One that spares the oldest cells
// does not under a limit on versions: it can uncover a version that only one side has collected.
func (s *Shape) replaysDelete(family string, start, end int64) bool {
	if !s.Knows(family) || !s.exact(start) || !s.exact(end) {
		return false
	}
	return start == 0 || !countsVersions(s.Kept.Family(family).GC)
}

// exact reports whether both tables take a timestamp as it is. That is not so of server time, which is negative, nor
// of one that a table may round.
func (s *Shape) exact(timestamp int64) bool {
	return timestamp >= 0 && (timestamp%1000 == 0 || (s.Source.Micros && s.Target.Micros))
}

func countsVersions(rule row.GCRule) bool {
	return rule.MaxVersions > 0 ||
		slices.ContainsFunc(rule.Union, countsVersions) || slices.ContainsFunc(rule.Intersection, countsVersions)
}

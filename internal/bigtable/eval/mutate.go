package eval

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/row"
)

// version is a cell and the index of the mutation that wrote it, or -1 if it was already stored.
type version struct {
	row.Cell
	writer  int
	deleted bool
}

// Mutate returns cells as they are after all of muts, or an error and no change. It refuses
// aggregate mutations, which only Bigtable can evaluate.
//
// Server time is now in whole milliseconds, or a millisecond after the column's newest cell if that is
// up to skew later, so that a proxy with a slow clock cannot hide a write behind an earlier one. A cell
// further ahead was stamped so on purpose: it stays the newest, and is never replaced. Only cells from
// before the request count, so its server-time sets of one column collapse into the last.
func Mutate(
	cells []row.Cell, muts []*pb.Mutation, s row.Schema, now time.Time, skew time.Duration,
) ([]row.Cell, error) {
	if err := CheckMutations(muts, s); err != nil {
		return nil, err
	}
	versions := make([]version, 0, len(cells)+len(muts))
	for _, c := range cells {
		versions = append(versions, version{Cell: c, writer: -1})
	}
	deletes := false
	for i, m := range muts {
		switch m.GetMutation().(type) {
		case *pb.Mutation_SetCell_:
			versions = append(versions, version{Cell: written(cells, m, s, now, skew), writer: i})
		case *pb.Mutation_AddToCell_, *pb.Mutation_MergeToCell_:
			return nil, invalid("mutation %d: aggregate families are not supported by this layout", i)
		default:
			deletes = true
		}
	}
	versions = lastWrites(versions)
	if deletes {
		markDeleted(versions, muts, s)
	}
	out := make([]row.Cell, 0, len(versions))
	for i := range versions {
		if !versions[i].deleted {
			out = append(out, versions[i].Cell)
		}
	}
	return out, nil
}

// written returns the cell that a SetCell mutation writes.
func written(cells []row.Cell, m *pb.Mutation, s row.Schema, now time.Time, skew time.Duration) row.Cell {
	set := m.GetSetCell()
	c := row.Cell{Family: set.GetFamilyName(), Qualifier: set.GetColumnQualifier(), Value: set.GetValue()}
	if ts := set.GetTimestampMicros(); ts != serverTime {
		c.Timestamp = stored(ts, m.GetTimestampOrigin(), s)
		return c
	}
	c.Timestamp = now.UnixMilli() * millisecond
	c.Timestamp = max(c.Timestamp, afterRecent(cells, c, now.Add(skew).UnixMicro()))
	return c
}

// afterRecent returns the first free millisecond after the cells of c's column that are stamped no
// later than limit, or zero if there are none.
func afterRecent(cells []row.Cell, c row.Cell, limit int64) int64 {
	c.Timestamp = limit
	i, _ := slices.BinarySearchFunc(cells, c, row.Compare)
	if i == len(cells) || !row.SameColumn(cells[i], c) {
		return 0
	}
	next := cells[i].Timestamp + millisecond
	for i--; i >= 0 && row.SameColumn(cells[i], c) && cells[i].Timestamp <= next; i-- {
		next = cells[i].Timestamp + millisecond
	}
	return next
}

// newest returns the latest cell of a column, or nil.
func newest(cells []row.Cell, family string, qualifier []byte) *row.Cell {
	probe := row.Cell{Family: family, Qualifier: qualifier, Timestamp: math.MaxInt64}
	if i, _ := slices.BinarySearchFunc(cells, probe, row.Compare); i < len(cells) && row.SameColumn(cells[i], probe) {
		return &cells[i]
	}
	return nil
}

// lastWrites sorts versions and keeps the last one written to each column and timestamp.
func lastWrites(versions []version) []version {
	slices.SortFunc(versions, func(a, b version) int {
		return cmp.Or(row.Compare(a.Cell, b.Cell), cmp.Compare(b.writer, a.writer))
	})
	return slices.CompactFunc(versions, func(a, b version) bool { return row.Compare(a.Cell, b.Cell) == 0 })
}

// markDeleted marks each version that a delete covers after it was written. Only the last delete
// to cover a version matters, so deletes are taken last to first and each skips what is decided,
// which keeps many overlapping deletes from taking quadratic time.
func markDeleted(versions []version, muts []*pb.Mutation, s row.Schema) {
	next := make([]int, len(versions)+1) // leads from an index to the first undecided one at or after it
	for i := range next {
		next[i] = i
	}
	undecided := func(i int) int {
		for next[i] != i {
			next[i] = next[next[i]]
			i = next[i]
		}
		return i
	}
	for deleter, m := range slices.Backward(muts) {
		place := placer(m, s)
		if place == nil {
			continue
		}
		first := sort.Search(len(versions), func(i int) bool { return place(&versions[i].Cell) >= 0 })
		for i := undecided(first); i < len(versions) && place(&versions[i].Cell) == 0; i = undecided(i) {
			versions[i].deleted = versions[i].writer < deleter
			next[i] = i + 1
		}
	}
}

// placer returns a function that tells whether a cell sorts before (-1), among (0) or after (+1)
// the cells that m deletes. It returns nil if m is not a delete.
func placer(m *pb.Mutation, s row.Schema) func(*row.Cell) int {
	origin := m.GetTimestampOrigin()
	switch m := m.GetMutation().(type) {
	case *pb.Mutation_DeleteFromRow_:
		return func(*row.Cell) int { return 0 }
	case *pb.Mutation_DeleteFromFamily_:
		return func(c *row.Cell) int { return cmp.Compare(c.Family, m.DeleteFromFamily.GetFamilyName()) }
	case *pb.Mutation_DeleteFromColumn_:
		d := m.DeleteFromColumn
		start := stored(d.GetTimeRange().GetStartTimestampMicros(), origin, s)
		end := stored(d.GetTimeRange().GetEndTimestampMicros(), origin, s)
		return func(c *row.Cell) int {
			switch column := cmp.Or(cmp.Compare(c.Family, d.GetFamilyName()),
				bytes.Compare(c.Qualifier, d.GetColumnQualifier())); {
			case column != 0:
				return column
			case end != 0 && c.Timestamp >= end:
				return -1
			case c.Timestamp < start:
				return 1
			}
			return 0
		}
	}
	return nil
}

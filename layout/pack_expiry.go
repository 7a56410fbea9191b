package layout

import (
	"math"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/retention"
	"github.com/btmigrate/btmigrate/row"
)

// Bigtable collects a packed cell whole, by its timestamp and by its place among the column's versions. Two
// things hold of every cell inside one:
//
//   - It is stamped no later than the packed cell.
//   - If k packed cells come before, its own column has at least k - spareVersions newer versions.
//
// So under the rule that [packedRule] derives, a packed cell goes only when all that it holds has expired.
// That is so whichever rule it was written under, and a rule can change with no rewrite. The rule at the time of
// writing only decides how soon the bytes go.
const (
	// spareVersions is how many more packed cells a column may have for cells that are stamped in the future.
	spareVersions = 3
	// mostNewer bounds the empty cells that put a tier in its place.
	mostNewer = 1000

	millisecond = 1000
	// lastStamp leaves room for stamps above it. Nothing that is stamped so late ever expires.
	lastStamp = math.MaxInt64 / 2 / millisecond * millisecond
)

// tier is the cells that have at least so many newer versions, and the age up to which they are kept.
type tier struct {
	newer int
	age   time.Duration
}

// tiersOf returns a rule's tiers, longest kept first. A plain limit on versions makes none: only a write can take
// a cell past it, and that write removes the cell.
func tiersOf(rule row.GCRule) (tiers []tier) {
	for _, newer := range retention.Steps(rule) {
		age := retention.KeptFor(rule, newer)
		if age == retention.Never || newer > mostNewer {
			break
		}
		if len(tiers) == 0 || age < tiers[len(tiers)-1].age {
			tiers = append(tiers, tier{newer: newer, age: age})
		}
	}
	return tiers
}

// packedRule returns the rule of the family that holds the packed cells.
func packedRule(tiers []tier) row.GCRule {
	var parts []row.GCRule
	for _, t := range tiers {
		aged := row.GCRule{MaxAge: t.age}
		switch {
		case t.newer > 0:
			parts = append(parts, row.GCRule{Intersection: []row.GCRule{aged, {MaxVersions: t.newer + spareVersions}}})
		case t.age != retention.Forever:
			parts = append(parts, aged)
		}
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return row.GCRule{Union: parts}
}

// divide shares out the sorted cells of one family among the versions of a packed column, newest first. Most
// families need one. An empty group only takes up a place.
func divide(cells []row.Cell, tiers []tier) [][]row.Cell {
	if len(tiers) == 0 {
		return [][]row.Cell{cells}
	}
	tiered := byTier(cells, tiers)
	groups := byAge(tiered[0], tiers[0].age)
	for i := 1; i < len(tiered) && len(tiered[i]) > 0; i++ {
		for len(groups) < tiers[i].newer+spareVersions {
			groups = append(groups, nil)
		}
		groups = append(groups, tiered[i])
	}
	return groups
}

func byTier(cells []row.Cell, tiers []tier) [][]row.Cell {
	if len(tiers) == 1 {
		return [][]row.Cell{cells}
	}
	tiered := make([][]row.Cell, len(tiers))
	newer, at := 0, 0
	for i, c := range cells {
		if i == 0 || !row.SameColumn(c, cells[i-1]) {
			newer = 0
			at = 0
		}
		if at+1 < len(tiers) && newer >= tiers[at+1].newer {
			at++
		}
		tiered[at] = append(tiered[at], c)
		newer++
	}
	return tiered
}

// byAge returns groups, newest first, that each span less than age, so that no cell keeps another stored for
// longer than that. Only the first may span more. Cells that have not expired, and are not stamped in the future,
// make one group.
func byAge(cells []row.Cell, age time.Duration) (groups [][]row.Cell) {
	for age != retention.Forever && len(groups) < spareVersions {
		oldest := cells[0].Timestamp
		for i := range cells {
			oldest = min(oldest, cells[i].Timestamp)
		}
		late := func(c row.Cell) bool { return c.Timestamp-oldest >= age.Microseconds() }
		if !slices.ContainsFunc(cells, late) {
			break
		}
		groups = append(groups, slices.DeleteFunc(slices.Clone(cells), late))
		cells = slices.DeleteFunc(slices.Clone(cells), func(c row.Cell) bool { return !late(c) })
	}
	groups = append(groups, cells)
	slices.Reverse(groups)
	return groups
}

// stampOf returns the first whole millisecond that is no earlier than any of cells.
func stampOf(cells []row.Cell) int64 {
	var newest int64
	for i := range cells {
		newest = max(newest, cells[i].Timestamp)
	}
	return (min(newest, lastStamp) + millisecond - 1) / millisecond * millisecond
}

package eval

import (
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/retention"
	"github.com/btmigrate/btmigrate/row"
)

// KeepsMore reports whether a keeps some cell that b collects.
func KeepsMore(a, b row.GCRule) bool {
	return slices.ContainsFunc(retention.Steps(a, b), func(newer int) bool {
		return retention.KeptFor(a, newer) > retention.KeptFor(b, newer)
	})
}

// FamiliesKeepingMore lists the families of both schemas in which a keeps some cell that b collects.
func FamiliesKeepingMore(a, b row.Schema) (names []string) {
	for _, f := range a.Families {
		if other := b.Family(f.Name); other != nil && KeepsMore(f.GC, other.GC) {
			names = append(names, f.Name)
		}
	}
	return names
}

// Band is the cells of a column that are stamped from Start up to but not including End, and are among
// its newest Versions. A zero End or Versions is no bound.
type Band struct {
	Start, End int64
	Versions   int
}

// Bands returns the cells that rule keeps at the time now, as bands that do not overlap, oldest first.
// No cell older than the first is kept. Their bounds are whole milliseconds, as filters need.
func Bands(rule row.GCRule, now time.Time) (bands []Band) {
	steps := retention.Steps(rule)
	for i, newer := range steps {
		age := retention.KeptFor(rule, newer)
		if age == retention.Never {
			break
		}
		band := Band{}
		if age != retention.Forever {
			band.Start = max(0, now.Add(-age+time.Millisecond-time.Microsecond).UnixMilli()*millisecond)
		}
		if i+1 < len(steps) {
			band.Versions = steps[i+1]
		}
		last := len(bands) - 1
		switch {
		case last >= 0 && bands[last].Start == band.Start:
			bands[last].Versions = band.Versions
		case last >= 0:
			bands[last].End = band.Start
			fallthrough
		default:
			bands = append(bands, band)
		}
	}
	return bands
}

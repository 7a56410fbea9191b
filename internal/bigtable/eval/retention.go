package eval

import (
	"math"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/row"
)

// Any GC rule comes down to one question: how long is a cell kept that has n newer versions? The
// answer only falls as n grows, and changes only where n reaches a number that the rule names.
const (
	never   time.Duration = -1
	forever time.Duration = math.MaxInt64
)

// keptFor returns the age up to which rule keeps a cell that has that many newer versions.
func keptFor(rule row.GCRule, newer int) time.Duration {
	switch {
	case rule.MaxVersions > 0 && newer >= rule.MaxVersions:
		return never
	case rule.MaxAge > 0:
		return rule.MaxAge
	case len(rule.Intersection) > 0:
		longest := never
		for _, part := range rule.Intersection {
			longest = max(longest, keptFor(part, newer))
		}
		return longest
	}
	shortest := forever
	for _, part := range rule.Union {
		shortest = min(shortest, keptFor(part, newer))
	}
	return shortest
}

// versionSteps returns zero and each number of versions that the rules name, in order.
func versionSteps(rules ...row.GCRule) []int {
	steps := []int{0}
	for _, rule := range rules {
		steps = append(steps, rule.MaxVersions)
		steps = append(steps, versionSteps(rule.Union...)...)
		steps = append(steps, versionSteps(rule.Intersection...)...)
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}

// KeepsMore reports whether a keeps some cell that b collects.
func KeepsMore(a, b row.GCRule) bool {
	return slices.ContainsFunc(versionSteps(a, b), func(newer int) bool {
		return keptFor(a, newer) > keptFor(b, newer)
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
	steps := versionSteps(rule)
	for i, newer := range steps {
		age := keptFor(rule, newer)
		if age == never {
			break
		}
		band := Band{}
		if age != forever {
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

// Package retention reduces a GC rule to one question: how long is a cell kept that has n newer versions?
// The answer only falls as n grows, and changes only where n reaches a number that the rule names.
package retention

import (
	"math"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/row"
)

// The answers that are no age.
const (
	Never   time.Duration = -1
	Forever time.Duration = math.MaxInt64
)

// KeptFor returns the age up to which rule keeps a cell that has that many newer versions.
func KeptFor(rule row.GCRule, newer int) time.Duration {
	switch {
	case rule.MaxVersions > 0 && newer >= rule.MaxVersions:
		return Never
	case rule.MaxAge > 0:
		return rule.MaxAge
	case len(rule.Intersection) > 0:
		longest := Never
		for _, part := range rule.Intersection {
			longest = max(longest, KeptFor(part, newer))
		}
		return longest
	}
	shortest := Forever
	for _, part := range rule.Union {
		shortest = min(shortest, KeptFor(part, newer))
	}
	return shortest
}

// Steps returns zero and each number of versions that the rules name, in order.
func Steps(rules ...row.GCRule) []int {
	steps := []int{0}
	for _, rule := range rules {
		steps = append(steps, rule.MaxVersions)
		steps = append(steps, Steps(rule.Union...)...)
		steps = append(steps, Steps(rule.Intersection...)...)
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}

package log

import "slices"

// FamilyOrder is what is known of the order in which a table returns a row's families, which decides
// what a limit or offset on a row's cells returns. No API gives it, so it is gathered from rows.
type FamilyOrder struct {
	// Created lists the source's families as the log came to know them. It decides what no row does.
	Created []string `json:"created,omitempty"`
	// Source and Target list pairs of families that a row of that table had in this order.
	Source [][2]string `json:"source,omitempty"`
	Target [][2]string `json:"target,omitempty"`
}

// With returns o with the pairs of seen that it lacks, as far as they are of its families.
func (o FamilyOrder) With(seen FamilyOrder) FamilyOrder {
	add := func(known, pairs [][2]string) [][2]string {
		known = slices.Clip(known)
		for _, pair := range pairs {
			if slices.Contains(o.Created, pair[0]) && slices.Contains(o.Created, pair[1]) && !slices.Contains(known, pair) {
				known = append(known, pair)
			}
		}
		return known
	}
	return FamilyOrder{Created: o.Created, Source: add(o.Source, seen.Source), Target: add(o.Target, seen.Target)}
}

// of returns o for a source that now has these families.
func (o FamilyOrder) of(names []string) FamilyOrder {
	kept := slices.DeleteFunc(slices.Clone(o.Created), func(name string) bool { return !slices.Contains(names, name) })
	added := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(kept, name) })
	return FamilyOrder{Created: append(kept, added...)}.With(o)
}

// Families returns the source's families in an order that fits every row seen.
func (o FamilyOrder) Families() (ordered []string) {
	left, pairs := slices.Clone(o.Created), slices.Clone(o.Source)
	for len(left) > 0 {
		next := slices.IndexFunc(left, func(name string) bool {
			return !slices.ContainsFunc(pairs, func(pair [2]string) bool { return pair[1] == name })
		})
		next = max(next, 0) // rows that contradict each other leave none first
		name := left[next]
		ordered = append(ordered, name)
		left = slices.Delete(left, next, next+1)
		pairs = slices.DeleteFunc(pairs, func(pair [2]string) bool { return pair[0] == name })
	}
	return ordered
}

// TargetDiffers reports whether the target has returned families in another order.
func (o FamilyOrder) TargetDiffers() bool {
	ordered := o.Families()
	return slices.ContainsFunc(o.Target, func(pair [2]string) bool {
		return slices.Index(ordered, pair[0]) > slices.Index(ordered, pair[1])
	})
}

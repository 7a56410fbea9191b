package mapper

import "slices"

// Wide reports whether s takes in a whole row or family, which may hold far more than was written.
func (s Scope) Wide() bool {
	return !s.partial || slices.ContainsFunc(s.spans, func(sp span) bool { return sp.wholeFamily })
}

package row

import (
	"slices"
	"strings"
)

// Range is the keys from Start up to but not including End. An empty End has no upper bound, so
// the zero Range is the whole table.
type Range struct {
	Start, End string
}

// Point returns the range that holds only key.
func Point(key string) Range { return Range{Start: key, End: key + "\x00"} }

// Prefix returns the range of all keys that start with prefix.
func Prefix(prefix string) Range {
	n := len(prefix)
	for n > 0 && prefix[n-1] == 0xff {
		n--
	}
	if n == 0 {
		return Range{Start: prefix}
	}
	return Range{Start: prefix, End: prefix[:n-1] + string([]byte{prefix[n-1] + 1})}
}

// IsPoint reports whether Start is the only key in r.
func (r Range) IsPoint() bool {
	n := len(r.Start)
	return len(r.End) == n+1 && r.End[n] == 0 && r.End[:n] == r.Start
}

// Empty reports whether r holds no key.
func (r Range) Empty() bool { return r.End != "" && r.Start >= r.End }

// Contains reports whether key lies in r.
func (r Range) Contains(key string) bool { return key >= r.Start && (r.End == "" || key < r.End) }

// Intersect returns the keys that lie in both ranges. The result may be [Range.Empty].
func (r Range) Intersect(o Range) Range {
	r.Start = max(r.Start, o.Start)
	if r.End == "" || (o.End != "" && o.End < r.End) {
		r.End = o.End
	}
	return r
}

// CommonPrefix returns the longest prefix that every key in r starts with.
func (r Range) CommonPrefix() string {
	n := 0
	for n < len(r.Start) && n < len(r.End) && r.Start[n] == r.End[n] {
		n++
	}
	// An End that is the successor of a prefix of Start differs from it in its last byte by one.
	if r.End != "" {
		if n == len(r.Start) || len(r.End) != n+1 || r.End[n] != r.Start[n]+1 {
			return r.Start[:n]
		}
		n++
	}
	for n < len(r.Start) && r.Start[n] == 0xff {
		n++
	}
	return r.Start[:n]
}

// Merge sorts ranges in place, drops the empty ones and joins those that overlap or touch.
func Merge(ranges []Range) []Range {
	ranges = slices.DeleteFunc(ranges, Range.Empty)
	slices.SortFunc(ranges, func(a, b Range) int { return strings.Compare(a.Start, b.Start) })
	out := ranges[:0]
	for _, r := range ranges {
		if len(out) == 0 {
			out = append(out, r)
			continue
		}
		switch last := &out[len(out)-1]; {
		case last.End == "":
		case r.Start > last.End:
			out = append(out, r)
		case r.End == "" || r.End > last.End:
			last.End = r.End
		}
	}
	return out
}

// Clip returns the parts of ranges that lie in bounds, in a new slice.
func Clip(ranges []Range, bounds Range) []Range {
	var out []Range
	for _, r := range ranges {
		r = r.Intersect(bounds)
		if !r.Empty() {
			out = append(out, r)
		}
	}
	return out
}

// Covers reports whether key lies in one of ranges, which must be as [Merge] leaves them.
func Covers(ranges []Range, key string) bool {
	i, found := slices.BinarySearchFunc(ranges, key, func(r Range, k string) int { return strings.Compare(r.Start, k) })
	return found || (i > 0 && ranges[i-1].Contains(key))
}

// After returns the keys that a scan has yet to reach once it has returned key.
func After(key string, reversed bool) Range {
	if reversed {
		return Range{End: key}
	}
	return Range{Start: key + "\x00"}
}

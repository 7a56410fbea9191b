package seek

import (
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/row"
)

// Prefix returns the part of a key that comes before its tenant. An odd key may have none.
//
// Every key that starts with a prefix has that same prefix, so no prefix starts with another.
func (s *Seeker) Prefix(key string) (prefix string, ok bool) {
	rest, ok := strings.CutPrefix(key, s.lead)
	for i := 0; ok && i < len(s.before); i++ {
		_, rest, ok = s.before[i].Cut(rest)
	}
	return key[:len(key)-len(rest)], ok
}

// Under returns the ranges of the tenants' keys that have a prefix, as [row.Merge] leaves them. They
// include the keys that do not fit the template but lie among a tenant's.
func (s *Seeker) Under(prefix string) []row.Range {
	ranges := make([]row.Range, 0, len(s.tenants))
	for _, tenant := range s.tenants {
		switch start := prefix + tenant + s.field.After; {
		case len(start) > keys.MaxKey:
		case s.field.Open():
			ranges = append(ranges, row.Point(start))
		default:
			ranges = append(ranges, row.Prefix(start))
		}
	}
	return row.Merge(ranges)
}

// Bounds returns the part of the table that can hold the tenants' keys, as far as the template tells.
func (s *Seeker) Bounds() []row.Range {
	switch {
	case s.field == nil:
		return []row.Range{{}}
	case len(s.before) == 0:
		return s.Under(s.lead)
	}
	return []row.Range{row.Prefix(s.lead)}
}

// Skips reports whether a stretch of keys lies under one prefix, and has none of the tenants' keys.
func (s *Seeker) Skips(r row.Range) bool {
	prefix, ok := s.Prefix(r.Start)
	if !s.Seeks() || !ok || !strings.HasPrefix(r.End, prefix) {
		return false
	}
	start, end := r.Start[len(prefix):], r.End[len(prefix):]
	i, _ := slices.BinarySearchFunc(s.own, start, func(own row.Range, key string) int {
		if own.End != "" && own.End <= key {
			return -1
		}
		return 1
	})
	return i == len(s.own) || s.own[i].Start >= end
}

// countPrefixes counts the prefixes of sorted keys, and one for each key that has none.
func (s *Seeker) countPrefixes(sorted []string) (n int) {
	last := ""
	for _, key := range sorted {
		prefix, ok := s.Prefix(key)
		if !ok || prefix != last {
			n++
		}
		last = prefix
	}
	return n
}

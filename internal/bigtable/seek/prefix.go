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
	if !ok {
		return "", false
	}
	return key[:len(key)-len(rest)], true
}

// Under returns the ranges of the tenants' keys that have one of prefixes, as [row.Merge] leaves them. They
// include the keys that do not fit the template but lie among a tenant's.
func (s *Seeker) Under(prefixes ...string) []row.Range { return s.wanted(prefixes, s.blocks(prefixes)) }

func (s *Seeker) blocks(prefixes []string) []row.Range {
	ranges := make([]row.Range, 0, len(prefixes)*len(s.tenants))
	for _, prefix := range prefixes {
		for _, tenant := range s.tenants {
			if len(prefix)+len(tenant)+len(s.field.After) <= keys.MaxKey {
				ranges = append(ranges, s.Block(prefix, tenant))
			}
		}
	}
	return row.Merge(ranges)
}

// Block returns the range of one tenant's keys under one prefix.
func (s *Seeker) Block(prefix, tenant string) row.Range {
	tenant = s.field.Text(tenant)
	if s.field.Open() {
		return row.Point(prefix + tenant)
	}
	return row.Prefix(prefix + tenant + s.field.After)
}

// Bounds returns the part of the table that can hold the tenants' keys, as far as the template tells.
func (s *Seeker) Bounds() []row.Range {
	switch {
	case s.field == nil, s.except:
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

// prefixSizes counts sorted keys by their prefix. A key that has none counts by itself.
func (s *Seeker) prefixSizes(sorted []string) (sizes []int) {
	last := ""
	for _, key := range sorted {
		prefix, ok := s.Prefix(key)
		if !ok || prefix != last {
			sizes = append(sizes, 0)
		}
		sizes[len(sizes)-1]++
		last = prefix
	}
	return sizes
}

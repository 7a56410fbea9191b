package seek

import "github.com/btmigrate/btmigrate/row"

// Except returns the seeker of every key but those of some tenants, and the strays among them. It leaves nothing
// out if the template is malformed or has no tenant.
func Except(template string, names []string) *Seeker {
	s := New(template, names)
	if s.field == nil || len(names) == 0 {
		return &Seeker{}
	}
	s.except = true
	s.own = s.Under("")
	return s
}

// wanted returns what the seeker wants of the keys with prefixes, given the blocks that its tenants have there.
func (s *Seeker) wanted(prefixes []string, blocks []row.Range) []row.Range {
	if !s.except {
		return blocks
	}
	all := make([]row.Range, len(prefixes))
	for i, prefix := range prefixes {
		all[i] = row.Prefix(prefix)
	}
	return without(row.Merge(all), blocks)
}

// narrowBlind is [Seeker.Narrow] for a key in which nothing but fixed text precedes the tenant.
func (s *Seeker) narrowBlind(ranges []row.Range) []row.Range {
	if !s.except {
		return ranges
	}
	return without(ranges, s.blocks([]string{s.lead}))
}

// without returns the keys of ranges that are in none of holes. All are as [row.Merge] leaves them.
func without(ranges, holes []row.Range) (left []row.Range) {
	start := ""
	for _, hole := range holes {
		if hole.Start != "" {
			left = append(left, row.Clip(ranges, row.Range{Start: start, End: hole.Start})...)
		}
		if hole.End == "" {
			return left
		}
		start = hole.End
	}
	return append(left, row.Clip(ranges, row.Range{Start: start})...)
}

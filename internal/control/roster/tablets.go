package roster

import (
	"sort"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// tablet is the keys between two split points, and roughly the bytes stored there.
type tablet struct {
	row.Range
	bytes int64
}

// tablets cover a table, in order.
type tablets []tablet

func tabletsOf(samples []bt.Sample) (all tablets) {
	var last bt.Sample
	for _, s := range samples {
		all = append(all, tablet{row.Range{Start: last.Key, End: s.Key}, max(0, s.Offset-last.Offset)})
		last = s
		if s.Key == "" {
			return all
		}
	}
	return append(all, tablet{Range: row.Range{Start: last.Key}})
}

func (ts tablets) total() (bytes int64) {
	for _, t := range ts {
		bytes += t.bytes
	}
	return bytes
}

// overlap returns the indexes, from first up to but not including end, of the tablets that hold keys of r.
func (ts tablets) overlap(r row.Range) (first, end int) {
	first = sort.Search(len(ts), func(i int) bool { return ts[i].End == "" || ts[i].End > r.Start })
	return first, sort.Search(len(ts), func(i int) bool { return r.End != "" && ts[i].Start >= r.End })
}

// parts cuts the table into at most n ranges of about as many tablets. A cut is moved to where align
// says, which must keep keys in order.
func (ts tablets) parts(n int, align func(string) string) []row.Range {
	parts := []row.Range{{}}
	for i := 1; i < n; i++ {
		last := &parts[len(parts)-1]
		if cut := align(ts[i*len(ts)/n].Start); cut > last.Start {
			last.End = cut
			parts = append(parts, row.Range{Start: cut})
		}
	}
	return parts
}

// estimate sizes the tenants that were too large to read: each gets what was read of it, and an
// equal share of what is unaccounted for in each tablet that it reaches into.
func (ts tablets) estimate(seen []partialRead) []Tenant {
	unread, sharers := make([]int64, len(ts)), make([]int64, len(ts))
	for i, t := range ts {
		unread[i] = t.bytes
	}
	for _, s := range seen {
		first, end := ts.overlap(s.rest)
		unread[first] -= s.Bytes
		for i := first; i < end && s.large; i++ {
			sharers[i]++
		}
	}
	list := make([]Tenant, len(seen))
	for n, s := range seen {
		first, end := ts.overlap(s.rest)
		for i := first; i < end && s.large; i++ {
			s.Bytes += max(0, unread[i]) / sharers[i]
		}
		list[n] = s.Tenant
	}
	return list
}

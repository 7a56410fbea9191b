package plan

import (
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// choose returns the probes for a range. A tablet that the range cuts stands only for itself, as
// nothing says how much of it lies inside. The others form at most n groups.
func choose(samples []bt.Sample, r row.Range, n int) (chosen []*probe) {
	if len(samples) == 0 || samples[len(samples)-1].Key != "" {
		samples = append(samples[:len(samples):len(samples)], bt.Sample{})
	}
	var inner []*probe
	var last bt.Sample
	for _, s := range samples {
		tablet := row.Range{Start: last.Key, End: s.Key}
		if part := row.Clip([]row.Range{tablet}, r); len(part) > 0 {
			p := &probe{keys: part, stored: float64(max(s.Offset-last.Offset, 1)), weight: 1}
			if part[0] == tablet {
				inner = append(inner, p)
			} else {
				chosen = append(chosen, p)
			}
		}
		last = s
	}
	n = min(n, len(inner))
	for i := range n {
		chosen = append(chosen, median(inner[i*len(inner)/n:(i+1)*len(inner)/n]))
	}
	return chosen
}

// shareOf returns the share of the table's bytes that is in the tablets which ranges touch.
func shareOf(samples []bt.Sample, ranges []row.Range) float64 {
	var touched, total float64
	for _, tablet := range choose(samples, row.Range{}, len(samples)+1) {
		total += tablet.stored
		if len(row.Clip(ranges, tablet.keys[0])) > 0 {
			touched += tablet.stored
		}
	}
	return touched / total
}

// median returns the tablet that holds the group's middle byte, weighted to stand for all of it.
func median(group []*probe) *probe {
	var total, passed float64
	for _, p := range group {
		total += p.stored
	}
	p := group[0]
	for _, p = range group {
		passed += p.stored
		if passed >= total/2 {
			break
		}
	}
	p.weight = total / p.stored
	return p
}

package emulator

import (
	"bytes"
	"slices"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// span is the keys from start up to but without end. An empty end is unbounded.
type span struct{ start, end []byte }

func (s span) endsBy(key []byte) bool { return len(s.end) > 0 && bytes.Compare(s.end, key) <= 0 }

func (s span) contains(key []byte) bool { return bytes.Compare(s.start, key) <= 0 && !s.endsBy(key) }

// successor returns the first key after key.
func successor(key []byte) []byte { return append(slices.Clip(key), 0) }

// rangeEnd returns the end key of r, whether it is open or closed.
func rangeEnd(r *btpb.RowRange) []byte {
	if end := r.GetEndKeyClosed(); len(end) > 0 {
		return end
	}
	return r.GetEndKeyOpen()
}

func spanOf(r *btpb.RowRange) (span, error) {
	s := span{start: r.GetStartKeyClosed(), end: rangeEnd(r)}
	open := r.GetStartKeyOpen()
	if len(open) > 0 {
		s.start = open
	}
	if len(s.end) > 0 && bytes.Compare(s.start, s.end) > 0 {
		return s, invalid("a row range starts after its end")
	}
	if len(open) > 0 {
		s.start = successor(open)
	}
	if len(r.GetEndKeyClosed()) > 0 {
		s.end = successor(s.end)
	}
	return s, nil
}

// spansOf returns a row set as sorted, disjoint spans. The empty set is the
// whole table.
func spansOf(set *btpb.RowSet) ([]span, error) {
	var spans []span
	for _, key := range set.GetRowKeys() {
		if err := checkKey(key); err != nil {
			return nil, err
		}
		spans = append(spans, span{key, successor(key)})
	}
	for _, r := range set.GetRowRanges() {
		s, err := spanOf(r)
		if err != nil {
			return nil, err
		}
		spans = append(spans, s)
	}
	if len(spans) == 0 {
		return []span{{}}, nil
	}
	slices.SortFunc(spans, func(a, b span) int { return bytes.Compare(a.start, b.start) })
	merged := spans[:1]
	for _, s := range spans[1:] {
		last := &merged[len(merged)-1]
		if last.endsBy(s.start) {
			merged = append(merged, s)
		} else if len(s.end) == 0 || last.endsBy(s.end) {
			last.end = s.end
		}
	}
	return merged, nil
}

// walk visits the rows of s in either order until visit returns false.
func (t *table) walk(s span, reversed bool, visit func(entry) bool) {
	switch {
	case !reversed:
		t.index.AscendGreaterOrEqual(entry{key: s.start}, func(e entry) bool { return !s.endsBy(e.key) && visit(e) })
	case len(s.end) == 0:
		t.index.Descend(func(e entry) bool { return s.contains(e.key) && visit(e) })
	default:
		t.index.DescendLessOrEqual(entry{key: s.end}, func(e entry) bool {
			return s.endsBy(e.key) || s.contains(e.key) && visit(e)
		})
	}
}

package eval

import (
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// The service's limits on a filter.
const (
	MaxFilterBytes = 20480
	MaxFilterDepth = 20 // as [Shape] counts it
)

// Shape returns how deeply chains, interleaves and conditions nest in f (0 for a plain filter),
// and whether f holds a row-key regex. It looks no deeper than MaxFilterDepth+1.
func Shape(f *pb.RowFilter) (depth int, usesKey bool) {
	var s shape
	s.visit(f, 0)
	return s.depth, s.usesKey
}

// Random reports whether f may answer differently each time.
func Random(f *pb.RowFilter) bool {
	var s shape
	s.visit(f, 0)
	return s.samples
}

// Every nested filter takes at least two bytes, so a filter of more nodes than this is too large.
const maxNodes = MaxFilterBytes/2 + 1

type shape struct {
	depth, nodes int
	usesKey      bool
	samples      bool
}

func (s *shape) visit(f *pb.RowFilter, level int) {
	s.nodes++
	switch f := f.GetFilter().(type) {
	case *pb.RowFilter_RowKeyRegexFilter:
		s.usesKey = true
	case *pb.RowFilter_RowSampleFilter:
		s.samples = true
	case *pb.RowFilter_Chain_:
		s.descend(level+1, f.Chain.GetFilters()...)
	case *pb.RowFilter_Interleave_:
		s.descend(level+1, f.Interleave.GetFilters()...)
	case *pb.RowFilter_Condition_:
		c := f.Condition
		s.descend(level+1, c.GetPredicateFilter(), c.GetTrueFilter(), c.GetFalseFilter())
	}
}

func (s *shape) descend(level int, children ...*pb.RowFilter) {
	s.depth = max(s.depth, level)
	for _, child := range children {
		if level > MaxFilterDepth || s.nodes > maxNodes {
			return
		}
		if child != nil {
			s.visit(child, level)
		}
	}
}

// checkBounds refuses a filter that is too deep or too large, without walking all of it.
func checkBounds(f *pb.RowFilter) error {
	var s shape
	s.visit(f, 0)
	if s.depth > MaxFilterDepth {
		return invalid("filter: nested more than %d deep", MaxFilterDepth)
	}
	if s.nodes > maxNodes || proto.Size(f) > MaxFilterBytes {
		return invalid("filter: larger than %d bytes", MaxFilterBytes)
	}
	return nil
}

// BindKey returns f with each row-key regex replaced by its verdict on key, so that the filter can
// run on a row stored under another key. The result shares its other plain filters with f.
func BindKey(f *pb.RowFilter, key string) (*pb.RowFilter, error) {
	if err := checkBounds(f); err != nil {
		return nil, err
	}
	b := binder{key: key}
	bound := b.bind(f)
	if b.err != nil {
		return nil, b.err
	}
	return bound, nil
}

type binder struct {
	key      string
	patterns patterns
	err      error
}

func (b *binder) bind(f *pb.RowFilter) *pb.RowFilter {
	if b.err != nil {
		return nil
	}
	switch f := f.GetFilter().(type) {
	case *pb.RowFilter_RowKeyRegexFilter:
		var p *pattern
		p, b.err = b.patterns.rowKey(f.RowKeyRegexFilter)
		if b.err == nil && p.matchString(b.key) {
			return &pb.RowFilter{Filter: &pb.RowFilter_PassAllFilter{PassAllFilter: true}}
		}
		return &pb.RowFilter{Filter: &pb.RowFilter_BlockAllFilter{BlockAllFilter: true}}
	case *pb.RowFilter_Chain_:
		return &pb.RowFilter{
			Filter: &pb.RowFilter_Chain_{Chain: &pb.RowFilter_Chain{Filters: b.bindAll(f.Chain.GetFilters())}},
		}
	case *pb.RowFilter_Interleave_:
		return &pb.RowFilter{Filter: &pb.RowFilter_Interleave_{
			Interleave: &pb.RowFilter_Interleave{Filters: b.bindAll(f.Interleave.GetFilters())},
		}}
	case *pb.RowFilter_Condition_:
		return &pb.RowFilter{Filter: &pb.RowFilter_Condition_{Condition: &pb.RowFilter_Condition{
			PredicateFilter: b.bind(f.Condition.GetPredicateFilter()),
			TrueFilter:      b.bind(f.Condition.GetTrueFilter()),
			FalseFilter:     b.bind(f.Condition.GetFalseFilter()),
		}}}
	}
	return f
}

func (b *binder) bindAll(filters []*pb.RowFilter) []*pb.RowFilter {
	out := make([]*pb.RowFilter, len(filters))
	for i, f := range filters {
		out[i] = b.bind(f)
	}
	return out
}

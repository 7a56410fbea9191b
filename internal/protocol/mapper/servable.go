package mapper

import (
	"errors"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

// Servable returns an error unless the target can be read over ranges in source order.
func (m *Mapper) Servable(ranges []row.Range) error {
	if m.Layout.Identity() {
		return nil
	}
	for _, r := range ranges {
		if !r.IsPoint() {
			if _, err := m.Layout.Cover(r); err != nil {
				return bt.Refusal(err)
			}
		}
	}
	return nil
}

// Covers returns a part of the target that holds the rows of source ranges, and the most ordered scans
// that one of them needs. That is zero if the layout has no source order.
func (m *Mapper) Covers(source []row.Range) (ranges []row.Range, scans int) {
	for _, r := range source {
		before := len(ranges)
		for _, part := range m.Layout.Parts() {
			cover, err := part.Cover(r)
			if err != nil {
				return []row.Range{{}}, 0
			}
			ranges = append(ranges, cover...)
		}
		scans = max(scans, len(ranges)-before, 1)
	}
	return row.Merge(ranges), scans
}

// Nests reports whether f stays within the service's limits when it is put depth levels down in a
// filter, beside others, and has the target's names.
func (m *Mapper) Nests(f *pb.RowFilter, depth int, beside *pb.RowFilter) bool {
	f = m.Names.Filter(f)
	beside = m.Names.Filter(beside)
	own, _ := eval.Shape(f)
	return own+depth < bt.MaxFilterDepth && proto.Size(f)+proto.Size(beside)+256 <= bt.MaxFilterSize
}

// CheckPredicate returns an error for a predicate that leaves no room for hiding the meta family or
// the exclusions from it, or that the target would judge by another order of families.
func (m *Mapper) CheckPredicate(predicate *pb.RowFilter) error {
	shape := m.Shape()
	var problem string
	switch {
	case (m.Layout.Native() || shape.Keep != nil) && !m.Nests(predicate, 1, shape.Keep):
		problem = "the predicate is too close to Bigtable's limits on a filter's size or depth to be wrapped"
	case shape.Misordered && eval.UsesOrder(predicate).Match:
		problem = "the predicate counts cells across families, which the target returns in another order than the source"
	default:
		return nil
	}
	if _, err := eval.Compile(predicate); err != nil {
		return err
	}
	return bt.Refusal(errors.New(problem))
}

// Compile prepares a filter of the application's to run here as it would in the source.
func (m *Mapper) Compile(filter *pb.RowFilter) (*eval.Filter, error) {
	compiled, err := eval.Compile(filter)
	return compiled.InOrder(m.Shape().Order), err
}

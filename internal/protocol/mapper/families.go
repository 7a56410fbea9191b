package mapper

import (
	"regexp"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Where a source row is stored by family, a request fetches and rewrites only the families that it concerns.

// Families lists the target's data families. The caller must not change the list.
func (s *Shape) Families() []string { return s.families }

// FamiliesRead lists the target's families that are needed to run a filter, which must compile.
func (s *Shape) FamiliesRead(filter *pb.RowFilter) []string {
	if !s.ByFamily {
		return s.families
	}
	return eval.FamiliesRead(filter, s.families)
}

// FamiliesNeeded lists the target's families on whose cells the outcome of w depends. One that it only deletes
// is not among them.
func (s *Shape) FamiliesNeeded(w *bt.Write) []string {
	if !s.ByFamily {
		return s.families
	}
	var needed []string
	if w.Kind == bt.Conditional {
		if _, err := eval.Compile(w.Predicate); err == nil {
			needed = slices.Clone(s.FamiliesRead(w.Predicate))
		}
	}
	for _, rule := range w.Rules {
		needed = with(needed, rule.GetFamilyName())
	}
	for _, branch := range [][]*pb.Mutation{w.Mutations, w.Else} {
		if slices.ContainsFunc(branch, deletesRow) {
			continue
		}
		for _, mut := range branch {
			if mut.GetDeleteFromFamily() == nil {
				needed = with(needed, familyOf(mut))
			}
		}
	}
	return s.among(needed)
}

// FamiliesWritten lists the target's families that must be stored again after mutations and rules.
func (s *Shape) FamiliesWritten(muts []*pb.Mutation, rules []*pb.ReadModifyWriteRule) []string {
	if !s.ByFamily || slices.ContainsFunc(muts, deletesRow) {
		return s.families
	}
	var written []string
	for _, mut := range muts {
		written = with(written, familyOf(mut))
	}
	for _, rule := range rules {
		written = with(written, rule.GetFamilyName())
	}
	return s.among(written)
}

// Union lists the target's families that are in either list.
func (s *Shape) Union(a, b []string) []string { return s.among(slices.Concat(a, b)) }

// among returns the target's families that are in names, in order.
func (s *Shape) among(names []string) (families []string) {
	for _, family := range s.families {
		if slices.Contains(names, family) {
			families = append(families, family)
		}
	}
	return families
}

func with(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func deletesRow(mut *pb.Mutation) bool { return mut.GetDeleteFromRow() != nil }

func familyOf(mut *pb.Mutation) string {
	sp, _ := spanOf(mut, 0)
	return sp.family
}

// AppendFamilies is [Mapper.AppendReplace] for a scope of whole families of the target. r need hold no others.
func (m *Mapper) AppendFamilies(
	muts []*pb.Mutation, slot layout.Slot, families []string, r row.Row, keepExpired bool,
) ([]*pb.Mutation, error) {
	if !m.Shape().ByFamily {
		return m.AppendReplace(muts, slot, Scope{}, r, keepExpired)
	}
	if err := m.Shape().refuseAggregates(r); err != nil { // or the scope would leave them out without a word
		return nil, err
	}
	scope := Nothing
	for _, family := range families { // not by add, which would widen a long list to the whole row
		scope.spans = append(scope.spans, span{family: family, wholeFamily: true})
	}
	r.Cells = slices.DeleteFunc(slices.Clone(r.Cells), func(c row.Cell) bool { return !scope.Contains(&c) })
	return m.AppendReplace(muts, slot, scope, r, keepExpired)
}

// anyMeta passes the meta family. Unlike meta.Any, it is no error while finish is replacing that family.
var anyMeta = familiesNamed(meta.Family)

func familiesNamed(names ...string) *pb.RowFilter {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = regexp.QuoteMeta(name)
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: strings.Join(quoted, "|")}}
}

// FamiliesFilter passes the meta family and at least the given ones of the target.
func (s *Shape) FamiliesFilter(families []string) *pb.RowFilter {
	if len(families) == len(s.families) || len(families) > maxSpans {
		return nil
	}
	return familiesNamed(append([]string{meta.Family}, families...)...)
}

func hull(first, last string) row.Range { return row.Range{Start: first, End: row.Point(last).End} }

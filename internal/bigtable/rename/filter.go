package rename

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
)

// Filter returns the filter that does to a stored row what in does to the application's. It shares with in all
// that needs no change. It may be larger than in, and one level deeper. An invalid filter stays invalid.
func (f *Families) Filter(in *pb.RowFilter) *pb.RowFilter {
	if f == nil {
		return in
	}
	switch kind := in.GetFilter().(type) {
	case *pb.RowFilter_FamilyNameRegexFilter:
		if out := f.regexes.get(kind.FamilyNameRegexFilter, f.regex); out != nil {
			return out
		}
	case *pb.RowFilter_ColumnRangeFilter:
		if stored := f.stored[kind.ColumnRangeFilter.GetFamilyName()]; stored != "" {
			columns := proto.CloneOf(kind.ColumnRangeFilter)
			columns.FamilyName = stored
			return &pb.RowFilter{Filter: &pb.RowFilter_ColumnRangeFilter{ColumnRangeFilter: columns}}
		}
	case *pb.RowFilter_Chain_:
		if parts, changed := each(kind.Chain.GetFilters(), f.Filter); changed {
			return chain(parts...)
		}
	case *pb.RowFilter_Interleave_:
		if parts, changed := each(kind.Interleave.GetFilters(), f.Filter); changed {
			return &pb.RowFilter{Filter: &pb.RowFilter_Interleave_{Interleave: &pb.RowFilter_Interleave{Filters: parts}}}
		}
	case *pb.RowFilter_Condition_:
		c := kind.Condition
		parts, changed := each([]*pb.RowFilter{c.GetPredicateFilter(), c.GetTrueFilter(), c.GetFalseFilter()}, f.Filter)
		if changed {
			c = &pb.RowFilter_Condition{PredicateFilter: parts[0], TrueFilter: parts[1], FalseFilter: parts[2]}
			return &pb.RowFilter{Filter: &pb.RowFilter_Condition_{Condition: c}}
		}
	}
	return in
}

// each translates a list, and copies it only if that changes an item.
func each[T any](in []*T, translate func(*T) *T) (out []*T, changed bool) {
	out = in
	for i, item := range in {
		translated := translate(item)
		if translated == item {
			continue
		}
		if !changed {
			out = slices.Clone(in)
			changed = true
		}
		out[i] = translated
	}
	return out, changed
}

func chain(parts ...*pb.RowFilter) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_Chain_{Chain: &pb.RowFilter_Chain{Filters: parts}}}
}

func matching(expr string) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: expr}}
}

// regex returns the filter for a family regex, or nil if the regex needs no change.
func (f *Families) regex(expr string) *pb.RowFilter {
	matched := eval.FamiliesRead(matching(expr), f.moved) // all of them, if the regex is invalid
	var gained, lost []string
	for _, stored := range f.moved {
		wanted := slices.Contains(matched, f.shown[stored])
		switch passes := slices.Contains(matched, stored); {
		case wanted && !passes:
			gained = append(gained, regexp.QuoteMeta(stored))
		case passes && !wanted:
			lost = append(lost, stored)
		}
	}
	if len(lost) == 0 { // as many are gained as are lost
		return nil
	}
	if names, isList := listedNames(expr); isList {
		for i, name := range names {
			names[i] = regexp.QuoteMeta(f.Stored(name))
		}
		return matching(strings.Join(names, "|"))
	}
	// The regex goes last, where its flags, or a quotation that it leaves open, reach nothing else.
	return chain(matching(strings.Join(append(gained, expr), "|")), exclude.AllBut(lost...))
}

var oneName = regexp.MustCompile(`^\^?((?:[-_a-zA-Z0-9]|\\[-.])+)\$?$`)

// listedNames returns the names in a regex that only lists some, as nearly all do.
func listedNames(expr string) (names []string, isList bool) {
	for part := range strings.SplitSeq(expr, "|") {
		found := oneName.FindStringSubmatch(part)
		if found == nil {
			return nil, false
		}
		names = append(names, strings.ReplaceAll(found[1], `\`, ""))
	}
	return names, true
}

// Bounds of a regexCache.
const (
	mostRegexes  = 1024
	longestRegex = 1024
)

// regexCache spares a request the compiling of its regexes.
type regexCache struct {
	mu      sync.RWMutex
	filters map[string]*pb.RowFilter
}

func (c *regexCache) get(expr string, translate func(string) *pb.RowFilter) *pb.RowFilter {
	c.mu.RLock()
	filter, known := c.filters[expr]
	c.mu.RUnlock()
	if known {
		return filter
	}
	filter = translate(expr)
	if len(expr) > longestRegex {
		return filter
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.filters == nil || len(c.filters) >= mostRegexes {
		c.filters = map[string]*pb.RowFilter{}
	}
	c.filters[expr] = filter
	return filter
}

package exclude

import (
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
)

// Reads reports whether f asks for excluded data by name: a family regex that lists only excluded
// families, a column range or qualifier regex that names an excluded column, or a timestamp range
// that starts or ends before the date. A filter that merely lets such data through does not count.
//
// The answer is for a warning and is sought on every request, so no regex is compiled: only those
// that list plain names, such as "a|b", are understood.
func (r *Rules) Reads(f *pb.RowFilter) bool {
	return r.HasCellRules() && r.reads(f, nil, 0)
}

// reads is given the families that the enclosing chains narrow f to, or nil for any.
func (r *Rules) reads(f *pb.RowFilter, families []string, depth int) bool {
	var children []*pb.RowFilter
	switch f := f.GetFilter().(type) {
	case *pb.RowFilter_FamilyNameRegexFilter:
		names := listed(f.FamilyNameRegexFilter)
		return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !r.Family(name) })
	case *pb.RowFilter_ColumnQualifierRegexFilter:
		return len(r.columns) > 0 && r.namesColumn(families, listed(string(f.ColumnQualifierRegexFilter)))
	case *pb.RowFilter_ColumnRangeFilter:
		return r.boundedByColumn(f.ColumnRangeFilter)
	case *pb.RowFilter_TimestampRangeFilter:
		start := f.TimestampRangeFilter.GetStartTimestampMicros()
		end := f.TimestampRangeFilter.GetEndTimestampMicros()
		return (start > 0 && start < r.before) || (end > 0 && end <= r.before)
	case *pb.RowFilter_Chain_:
		children = f.Chain.GetFilters()
		for _, child := range children {
			if names := listed(child.GetFamilyNameRegexFilter()); names != nil {
				families = names
			}
		}
	case *pb.RowFilter_Interleave_:
		children = f.Interleave.GetFilters()
	case *pb.RowFilter_Condition_:
		children = []*pb.RowFilter{
			f.Condition.GetPredicateFilter(), f.Condition.GetTrueFilter(), f.Condition.GetFalseFilter(),
		}
	}
	return depth < eval.MaxFilterDepth &&
		slices.ContainsFunc(children, func(child *pb.RowFilter) bool { return r.reads(child, families, depth+1) })
}

func (r *Rules) namesColumn(families, qualifiers []string) bool {
	for family, excluded := range r.columns {
		if families != nil && !slices.Contains(families, family) {
			continue
		}
		if slices.ContainsFunc(qualifiers, func(q string) bool { return slices.Contains(excluded, q) }) {
			return true
		}
	}
	return false
}

func (r *Rules) boundedByColumn(c *pb.ColumnRange) bool {
	family := c.GetFamilyName()
	_, startClosed := c.GetStartQualifier().(*pb.ColumnRange_StartQualifierClosed)
	_, endClosed := c.GetEndQualifier().(*pb.ColumnRange_EndQualifierClosed)
	return r.Family(family) ||
		(startClosed && r.Column(family, c.GetStartQualifierClosed())) ||
		(endClosed && r.Column(family, c.GetEndQualifierClosed()))
}

// listed returns the names in a regex such as `a`, `^a\.b$` or `^(?:a|b)$`, and nil for any other
// regex. A bare dot is taken for itself, as people rarely escape the one in a name.
func listed(regex string) []string {
	if regex == "" || len(regex) > eval.MaxFilterBytes {
		return nil
	}
	if inner, ok := strings.CutPrefix(strings.TrimPrefix(regex, "^"), "("); ok {
		regex = strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(inner, "?:"), "$"), ")")
	}
	var names []string
	name := make([]byte, 0, 64)
	for i := 0; i < len(regex); i++ {
		switch c := regex[i]; c {
		case '^', '$':
		case '|':
			names = append(names, string(name))
			name = name[:0]
		case '*', '+', '?', '(', ')', '[', '{':
			return nil
		case '\\':
			i++
			if i == len(regex) || isAlphanumeric(regex[i]) {
				return nil
			}
			name = append(name, regex[i])
		default:
			name = append(name, c)
		}
	}
	return append(names, string(name))
}

func isAlphanumeric(c byte) bool {
	return ('0' <= c && c <= '9') || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
}

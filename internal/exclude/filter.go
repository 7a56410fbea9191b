package exclude

import (
	"fmt"
	"regexp"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

// maxColumnFilterBytes keeps most of Bigtable's 20,480 bytes a filter for the application's own.
const maxColumnFilterBytes = 8192

// Filter returns a filter that yields, once each, the cells of a table of schema s that [Rules.Cell]
// does not exclude, or nil if there are no cell rules. It nests at most an interleave in a chain.
// Bigtable cannot negate a match, so the filter names what to keep: a family that s lacks may be
// dropped too.
func (r *Rules) Filter(s row.Schema) *pb.RowFilter {
	var parts []*pb.RowFilter
	if len(r.families) > 0 || len(r.columns) > 0 {
		parts = append(parts, r.columnFilter(s))
	}
	if r.before != 0 {
		parts = append(parts, &pb.RowFilter{Filter: &pb.RowFilter_TimestampRangeFilter{
			TimestampRangeFilter: &pb.TimestampRange{StartTimestampMicros: r.before},
		}})
	}
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return parts[0]
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_Chain_{Chain: &pb.RowFilter_Chain{Filters: parts}}}
}

func (r *Rules) columnFilter(s row.Schema) *pb.RowFilter {
	var whole []string
	var parts []*pb.RowFilter
	for _, f := range s.Families {
		if qualifiers, some := r.columns[f.Name]; some {
			parts = append(parts, rangesAround(f.Name, qualifiers)...)
		} else if !r.Family(f.Name) {
			whole = append(whole, regexp.QuoteMeta(f.Name))
		}
	}
	if len(whole) > 0 {
		parts = append(parts, &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: strings.Join(whole, "|")}})
	}
	switch len(parts) {
	case 0:
		return &pb.RowFilter{Filter: &pb.RowFilter_BlockAllFilter{BlockAllFilter: true}}
	case 1:
		return parts[0]
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_Interleave_{Interleave: &pb.RowFilter_Interleave{Filters: parts}}}
}

// rangesAround returns disjoint filters for all the columns of family but the sorted qualifiers.
func rangesAround(family string, qualifiers []string) []*pb.RowFilter {
	var out []*pb.RowFilter
	start := ""
	add := func() *pb.ColumnRange {
		columns := &pb.ColumnRange{FamilyName: family}
		if start != "" {
			columns.StartQualifier = &pb.ColumnRange_StartQualifierClosed{StartQualifierClosed: []byte(start)}
		}
		out = append(out, &pb.RowFilter{Filter: &pb.RowFilter_ColumnRangeFilter{ColumnRangeFilter: columns}})
		return columns
	}
	for _, q := range qualifiers {
		if start < q {
			add().EndQualifier = &pb.ColumnRange_EndQualifierOpen{EndQualifierOpen: []byte(q)}
		}
		start = q + "\x00"
	}
	add()
	return out
}

func (r *Rules) checkFilterSize() error {
	size := 0
	for family, qualifiers := range r.columns {
		size += proto.Size(&pb.RowFilter_Interleave{Filters: rangesAround(family, qualifiers)})
	}
	if size > maxColumnFilterBytes {
		return fmt.Errorf("hiding them takes a filter of %d bytes and the limit is %d: list fewer, or exclude a whole family", size, maxColumnFilterBytes)
	}
	return nil
}

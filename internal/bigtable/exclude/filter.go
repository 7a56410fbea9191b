package exclude

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// maxColumnFilterBytes keeps most of Bigtable's 20,480 bytes a filter for the application's own.
const maxColumnFilterBytes = 8192

// Filter returns a filter that yields, once each, the cells that [Rules.Cell] does not exclude, or nil
// if there are no cell rules. It nests at most an interleave in a chain.
func (r *Rules) Filter() *pb.RowFilter {
	var parts []*pb.RowFilter
	if len(r.families) > 0 || len(r.columns) > 0 {
		parts = append(parts, r.columnFilter())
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

func (r *Rules) columnFilter() *pb.RowFilter {
	cut := slices.Sorted(maps.Keys(r.columns))
	parts := []*pb.RowFilter{AllBut(slices.Concat(r.families, cut)...)}
	for _, family := range cut {
		parts = append(parts, rangesAround(family, r.columns[family])...)
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return &pb.RowFilter{Filter: &pb.RowFilter_Interleave_{Interleave: &pb.RowFilter_Interleave{Filters: parts}}}
}

// AllBut returns a filter that passes every family but those named, also one that is yet to be created.
func AllBut(families ...string) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: anyNameBut(families)}}
}

// anyNameBut spells out each way in which a name can part from all of names, as RE2 has no negation.
func anyNameBut(names []string) string {
	tails := map[byte][]string{}
	for _, name := range names {
		if name != "" {
			tails[name[0]] = append(tails[name[0]], name[1:])
		}
	}
	firsts := slices.Sorted(maps.Keys(tails))
	ways := []string{".+"}
	if len(firsts) > 0 {
		ways[0] = "[^" + strings.ReplaceAll(regexp.QuoteMeta(string(firsts)), "-", `\-`) + "].*"
	}
	for _, first := range firsts {
		way := regexp.QuoteMeta(string(first)) + "(" + anyNameBut(tails[first]) + ")"
		if !slices.Contains(tails[first], "") {
			way += "?"
		}
		ways = append(ways, way)
	}
	return strings.Join(ways, "|")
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
		return fmt.Errorf("hiding them takes a filter of %d bytes and the limit is %d: list fewer, or exclude a whole family",
			size, maxColumnFilterBytes)
	}
	return nil
}

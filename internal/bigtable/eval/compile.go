package eval

import (
	"math/rand/v2"
	"regexp"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/row"
)

var labelSyntax = regexp.MustCompile(`^[a-z0-9-]{1,15}$`)

// compiler validates a filter and turns it into steps.
type compiler struct {
	patterns   patterns
	conditions int // how many enclose the filter at hand
	labels     int // how many have been compiled so far
}

func (c *compiler) compile(f *pb.RowFilter) (step, error) {
	switch f := f.GetFilter().(type) {
	case nil:
		return passAll, nil
	case *pb.RowFilter_Chain_:
		return c.chain(f.Chain.GetFilters())
	case *pb.RowFilter_Interleave_:
		return c.interleave(f.Interleave.GetFilters())
	case *pb.RowFilter_Condition_:
		return c.condition(f.Condition)
	case *pb.RowFilter_Sink:
		if c.conditions > 0 {
			return nil, invalid("filter: sink cannot be used inside a condition")
		}
		return sink, require(f.Sink, "sink must be true if set")
	case *pb.RowFilter_PassAllFilter:
		return passAll, require(f.PassAllFilter, "pass_all_filter must be true if set")
	case *pb.RowFilter_BlockAllFilter:
		return blockAll, require(f.BlockAllFilter, "block_all_filter must be true if set")
	case *pb.RowFilter_RowKeyRegexFilter:
		p, err := c.patterns.rowKey(f.RowKeyRegexFilter)
		return rowsWhere(func(key string) bool { return p.matchString(key) }), err
	case *pb.RowFilter_RowSampleFilter:
		p := f.RowSampleFilter
		return rowsWhere(func(string) bool { return rand.Float64() < p }), //nolint:gosec // sampling
			require(p > 0 && p < 1, "row_sample_filter must be above 0 and below 1")
	case *pb.RowFilter_FamilyNameRegexFilter:
		if strings.Contains(f.FamilyNameRegexFilter, ":") {
			return nil, invalid("filter: family_name_regex_filter must not contain ':'")
		}
		p, err := c.patterns.compile("family_name_regex_filter", []byte(f.FamilyNameRegexFilter))
		return cellsWhere(func(c *row.Cell) bool { return p.matchString(c.Family) }), err
	case *pb.RowFilter_ColumnQualifierRegexFilter:
		p, err := c.patterns.compile("column_qualifier_regex_filter", f.ColumnQualifierRegexFilter)
		return cellsWhere(func(c *row.Cell) bool { return p.match(c.Qualifier) }), err
	case *pb.RowFilter_ValueRegexFilter:
		p, err := c.patterns.compile("value_regex_filter", f.ValueRegexFilter)
		return cellsWhere(func(c *row.Cell) bool { return p.match(c.Value) }), err
	case *pb.RowFilter_ColumnRangeFilter:
		return columnRange(f.ColumnRangeFilter), nil
	case *pb.RowFilter_TimestampRangeFilter:
		return timestampRange(f.TimestampRangeFilter), nil
	case *pb.RowFilter_ValueRangeFilter:
		return valueRange(f.ValueRangeFilter), nil
	case *pb.RowFilter_ValueBitmaskFilter:
		return valueBitmask(f.ValueBitmaskFilter.GetMask()), nil
	case *pb.RowFilter_CellsPerRowOffsetFilter:
		n := int(f.CellsPerRowOffsetFilter)
		return rowOffset(n), require(n >= 0, "cells_per_row_offset_filter must not be negative")
	case *pb.RowFilter_CellsPerRowLimitFilter:
		n := int(f.CellsPerRowLimitFilter)
		return rowLimit(n), require(n > 0, "cells_per_row_limit_filter must be above 0")
	case *pb.RowFilter_CellsPerColumnLimitFilter:
		n := int(f.CellsPerColumnLimitFilter)
		return columnLimit(n), require(n > 0, "cells_per_column_limit_filter must be above 0")
	case *pb.RowFilter_StripValueTransformer:
		return transform(func(c *row.Cell) { c.Value = nil }),
			require(f.StripValueTransformer, "strip_value_transformer must be true if set")
	case *pb.RowFilter_ApplyLabelTransformer:
		c.labels++
		labels := []string{f.ApplyLabelTransformer}
		return transform(func(c *row.Cell) { c.Labels = labels }),
			require(labelSyntax.MatchString(labels[0]), "apply_label_transformer must be 1 to 15 characters of a-z, 0-9 and '-'")
	default:
		return nil, invalid("filter: %T is not supported", f)
	}
}

func require(ok bool, rule string) error {
	if ok {
		return nil
	}
	return invalid("filter: %s", rule)
}

// list compiles the parts of a chain or an interleave, and counts the parts that apply a label.
func (c *compiler) list(kind string, filters []*pb.RowFilter) (steps []step, labelled int, err error) {
	if len(filters) < 2 {
		return nil, 0, invalid("filter: %s must contain at least two filters", kind)
	}
	steps = make([]step, len(filters))
	for i, f := range filters {
		before := c.labels
		if steps[i], err = c.compile(f); err != nil {
			return nil, 0, err
		}
		if c.labels > before {
			labelled++
		}
	}
	return steps, labelled, nil
}

func (c *compiler) chain(filters []*pb.RowFilter) (step, error) {
	steps, labelled, err := c.list("a chain", filters)
	if err != nil {
		return nil, err
	}
	return func(r *run, cells []row.Cell) []row.Cell {
		for _, s := range steps {
			cells = r.do(s, cells)
		}
		return cells
	}, require(labelled <= 1, "only one filter of a chain may apply a label")
}

func (c *compiler) interleave(filters []*pb.RowFilter) (step, error) {
	steps, _, err := c.list("an interleave", filters)
	return func(r *run, in []row.Cell) (out []row.Cell) {
		for _, s := range steps {
			out = r.pool(out, r.do(s, in))
		}
		row.Sort(out)
		return out
	}, err
}

func (c *compiler) condition(f *pb.RowFilter_Condition) (step, error) {
	c.conditions++
	defer func() { c.conditions-- }()
	// What the predicate, the true branch and the false branch do when they are left out.
	steps := [3]step{passAll, blockAll, blockAll}
	for i, part := range [3]*pb.RowFilter{f.GetPredicateFilter(), f.GetTrueFilter(), f.GetFalseFilter()} {
		if part == nil {
			continue
		}
		var err error
		if steps[i], err = c.compile(part); err != nil {
			return nil, err
		}
	}
	return func(r *run, in []row.Cell) []row.Cell {
		if len(r.do(steps[0], in)) > 0 {
			return r.do(steps[1], in)
		}
		return r.do(steps[2], in)
	}, nil
}

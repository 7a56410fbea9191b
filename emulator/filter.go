package emulator

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"regexp"
	"slices"
	"sort"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// filter is a compiled RowFilter. It returns the cells that it passes to its
// parent, appends to sink those that go straight to the output, and leaves its
// input unchanged.
type filter func(r row, sink *[]cell) []cell

func passAll(r row, _ *[]cell) []cell { return r.cells }
func blockAll(row, *[]cell) []cell    { return nil }

func toSink(r row, sink *[]cell) []cell {
	*sink = append(*sink, r.cells...)
	return nil
}

// apply returns the output of f for a row.
func (f filter) apply(r row) []cell {
	var sink []cell
	cells := f(r, &sink)
	if len(sink) == 0 {
		return cells
	}
	return sorted(append(sink, cells...))
}

func sorted(cells []cell) []cell {
	slices.SortStableFunc(cells, compareCells)
	return cells
}

// compileFilter validates all of f, whether or not a row will ever reach it.
func compileFilter(f *btpb.RowFilter) (filter, error) {
	if f == nil {
		return passAll, nil
	}
	if err := checkLimit("bytes in a filter", proto.Size(f), maxFilterBytes); err != nil {
		return nil, err
	}
	return (&compiler{}).compile(f)
}

// compiler tracks where in a filter it is.
type compiler struct {
	depth      int // enclosing chains, interleaves and conditions
	conditions int // enclosing conditions
	labels     int // label transformers met so far
}

func (c *compiler) compile(f *btpb.RowFilter) (filter, error) {
	if c.depth > maxFilterDepth {
		return nil, invalid("filters are nested more than %d deep", maxFilterDepth)
	}
	c.depth++
	defer func() { c.depth-- }()

	switch kind := f.GetFilter().(type) {
	case nil:
		return passAll, nil
	case *btpb.RowFilter_Chain_:
		return c.chain(kind.Chain.GetFilters())
	case *btpb.RowFilter_Interleave_:
		return c.interleave(kind.Interleave.GetFilters())
	case *btpb.RowFilter_Condition_:
		return c.condition(kind.Condition)
	case *btpb.RowFilter_Sink:
		return toSink, cmp.Or(require(kind.Sink, "sink must be true if set"),
			require(c.conditions == 0, "a condition cannot contain a sink"))
	case *btpb.RowFilter_PassAllFilter:
		return passAll, require(kind.PassAllFilter, "pass_all_filter must be true if set")
	case *btpb.RowFilter_BlockAllFilter:
		return blockAll, require(kind.BlockAllFilter, "block_all_filter must be true if set")
	case *btpb.RowFilter_RowKeyRegexFilter:
		re, err := compileRegexp("row_key_regex_filter", kind.RowKeyRegexFilter)
		return keepRows(func(key []byte) bool { return re.Match(key) }),
			cmp.Or(err, require(len(kind.RowKeyRegexFilter) > 0, "row_key_regex_filter must not be empty"))
	case *btpb.RowFilter_RowSampleFilter:
		p := kind.RowSampleFilter
		return keepRows(func([]byte) bool { return rand.Float64() < p }),
			require(p > 0 && p < 1, "row_sample_filter must be between 0 and 1")
	case *btpb.RowFilter_ColumnRangeFilter:
		return keepColumns(kind.ColumnRangeFilter.GetFamilyName(), qualifierInterval(kind.ColumnRangeFilter)), nil
	case *btpb.RowFilter_CellsPerRowOffsetFilter:
		n := int(kind.CellsPerRowOffsetFilter)
		return func(r row, _ *[]cell) []cell { return r.cells[min(n, len(r.cells)):] },
			require(n >= 0, "cells_per_row_offset_filter must not be negative")
	case *btpb.RowFilter_CellsPerRowLimitFilter:
		n := int(kind.CellsPerRowLimitFilter)
		return func(r row, _ *[]cell) []cell { return r.cells[:min(n, len(r.cells))] },
			require(n > 0, "cells_per_row_limit_filter must be positive")
	case *btpb.RowFilter_CellsPerColumnLimitFilter:
		n := int(kind.CellsPerColumnLimitFilter)
		return keepCells(func(_ cell, version int) bool { return version < n }),
			require(n > 0, "cells_per_column_limit_filter must be positive")
	case *btpb.RowFilter_StripValueTransformer:
		return transform(func(c *cell) { c.value = nil }),
			require(kind.StripValueTransformer, "strip_value_transformer must be true if set")
	case *btpb.RowFilter_ApplyLabelTransformer:
		c.labels++
		labels := []string{kind.ApplyLabelTransformer}
		return transform(func(c *cell) { c.labels = labels }),
			require(validLabel.MatchString(labels[0]), "a label must be 1 to 15 of a-z, 0-9 and -")
	}
	test, err := compileCellTest(f)
	return keepCells(func(c cell, _ int) bool { return test(c) }), err
}

var validLabel = regexp.MustCompile(`^[a-z0-9\-]{1,15}$`)

func require(ok bool, rule string) error {
	if !ok {
		return invalid("invalid filter: %s", rule)
	}
	return nil
}

// compileAll also returns how many of the filters apply a label.
func (c *compiler) compileAll(filters []*btpb.RowFilter) (parts []filter, labelling int, err error) {
	parts = make([]filter, len(filters))
	for i, f := range filters {
		before := c.labels
		if parts[i], err = c.compile(f); err != nil {
			return nil, 0, err
		}
		if c.labels > before {
			labelling++
		}
	}
	return parts, labelling, require(len(parts) >= 2, "a chain or an interleave needs at least two filters")
}

func (c *compiler) chain(filters []*btpb.RowFilter) (filter, error) {
	parts, labelling, err := c.compileAll(filters)
	return func(r row, sink *[]cell) []cell {
		for _, part := range parts {
			r.cells = part(r, sink)
		}
		return r.cells
	}, cmp.Or(err, require(labelling <= 1, "only one filter of a chain may apply a label"))
}

func (c *compiler) interleave(filters []*btpb.RowFilter) (filter, error) {
	parts, _, err := c.compileAll(filters)
	return func(r row, sink *[]cell) []cell {
		var cells []cell
		for _, part := range parts {
			cells = append(cells, part(r, sink)...)
		}
		return sorted(cells)
	}, err
}

func (c *compiler) condition(cond *btpb.RowFilter_Condition) (filter, error) {
	c.conditions++
	defer func() { c.conditions-- }()
	branch := func(f *btpb.RowFilter) (filter, error) {
		if f == nil {
			return blockAll, nil
		}
		return c.compile(f)
	}
	predicate, predicateErr := c.compile(cond.GetPredicateFilter())
	ifTrue, trueErr := branch(cond.GetTrueFilter())
	ifFalse, falseErr := branch(cond.GetFalseFilter())
	return func(r row, sink *[]cell) []cell {
		if len(predicate(r, sink)) > 0 {
			return ifTrue(r, sink)
		}
		return ifFalse(r, sink)
	}, cmp.Or(predicateErr, trueErr, falseErr)
}

func keepRows(keep func(key []byte) bool) filter {
	return func(r row, _ *[]cell) []cell {
		if keep(r.key) {
			return r.cells
		}
		return nil
	}
}

// keepColumns searches for its cells, which lie together, so that a few columns of a wide row cost little.
func keepColumns(family string, qualifiers interval) filter {
	return func(r row, _ *[]cell) []cell {
		for cells := r.cells; len(cells) > 0; {
			end := sort.Search(len(cells), func(i int) bool { return cells[i].family != cells[0].family })
			if cells[0].family != family {
				cells = cells[end:]
				continue
			}
			first := sort.Search(end, func(i int) bool { return bytes.Compare(cells[i].qualifier, qualifiers.start) >= 0 })
			cells = cells[first:end]
			return cells[:sort.Search(len(cells), func(i int) bool { return !qualifiers.contains(cells[i].qualifier) })]
		}
		return nil
	}
}

// keepCells tells keep each cell's place in its column, 0 being the newest.
func keepCells(keep func(c cell, version int) bool) filter {
	return func(r row, _ *[]cell) []cell {
		var kept []cell
		version := 0
		for i, c := range r.cells {
			if i > 0 && !c.sameColumn(r.cells[i-1]) {
				version = 0
			}
			if keep(c, version) {
				if kept == nil {
					kept = make([]cell, 0, len(r.cells)-i)
				}
				kept = append(kept, c)
			}
			version++
		}
		return kept
	}
}

func transform(change func(*cell)) filter {
	return func(r row, _ *[]cell) []cell {
		cells := slices.Clone(r.cells)
		for i := range cells {
			change(&cells[i])
		}
		return cells
	}
}

package emulator

import (
	"bytes"
	"cmp"
	"strings"
	"sync"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"rsc.io/binaryregexp"
	"rsc.io/binaryregexp/syntax"
)

// compileCellTest compiles a filter that judges each cell by itself.
func compileCellTest(f *btpb.RowFilter) (func(cell) bool, error) {
	switch kind := f.GetFilter().(type) {
	case *btpb.RowFilter_FamilyNameRegexFilter:
		re, err := compileRegexp("family_name_regex_filter", []byte(kind.FamilyNameRegexFilter))
		return func(c cell) bool { return re.MatchString(c.family) },
			cmp.Or(err, require(!strings.Contains(kind.FamilyNameRegexFilter, ":"),
				"family_name_regex_filter must not contain ':'"))
	case *btpb.RowFilter_ColumnQualifierRegexFilter:
		re, err := compileRegexp("column_qualifier_regex_filter", kind.ColumnQualifierRegexFilter)
		return func(c cell) bool { return re.Match(c.qualifier) }, err
	case *btpb.RowFilter_ValueRegexFilter:
		re, err := compileRegexp("value_regex_filter", kind.ValueRegexFilter)
		return func(c cell) bool { return re.Match(c.value) }, err
	case *btpb.RowFilter_ValueRangeFilter:
		values := valueInterval(kind.ValueRangeFilter)
		return func(c cell) bool { return values.contains(c.value) }, nil
	case *btpb.RowFilter_TimestampRangeFilter:
		return func(c cell) bool { return inTimeRange(kind.TimestampRangeFilter, c.timestamp) }, nil
	case *btpb.RowFilter_ValueBitmaskFilter:
		mask := kind.ValueBitmaskFilter.GetMask()
		return func(c cell) bool { return hasBits(c.value, mask) },
			require(len(mask) > 0, "value_bitmask_filter needs a mask")
	}
	return nil, status.Errorf(codes.Unimplemented, "the emulator does not implement the filter %T", f.GetFilter())
}

func hasBits(value, mask []byte) bool {
	if len(value) != len(mask) {
		return false
	}
	for i, bits := range mask {
		if value[i]&bits != bits {
			return false
		}
	}
	return true
}

// interval is half open. Unlike in a span, an empty end can be a real bound.
type interval struct {
	start, end []byte
	bounded    bool
}

func (in interval) contains(b []byte) bool {
	return bytes.Compare(in.start, b) <= 0 && (!in.bounded || bytes.Compare(b, in.end) < 0)
}

func qualifierInterval(r *btpb.ColumnRange) interval {
	in := interval{r.GetStartQualifierClosed(), r.GetEndQualifierOpen(), r.GetEndQualifier() != nil}
	if start, ok := r.GetStartQualifier().(*btpb.ColumnRange_StartQualifierOpen); ok {
		in.start = successor(start.StartQualifierOpen)
	}
	if end, ok := r.GetEndQualifier().(*btpb.ColumnRange_EndQualifierClosed); ok {
		in.end = successor(end.EndQualifierClosed)
	}
	return in
}

func valueInterval(r *btpb.ValueRange) interval {
	in := interval{r.GetStartValueClosed(), r.GetEndValueOpen(), r.GetEndValue() != nil}
	if start, ok := r.GetStartValue().(*btpb.ValueRange_StartValueOpen); ok {
		in.start = successor(start.StartValueOpen)
	}
	if end, ok := r.GetEndValue().(*btpb.ValueRange_EndValueClosed); ok {
		in.end = successor(end.EndValueClosed)
	}
	return in
}

// regexps caches compiled patterns, as compiling one costs more than the rest
// of a point read. It is emptied when full.
var regexps = struct {
	sync.Mutex
	compiled map[string]*binaryregexp.Regexp
}{compiled: map[string]*binaryregexp.Regexp{}}

const maxCachedRegexps = 256

// compileRegexp compiles a pattern as the service does: RE2 over raw bytes,
// matching the whole input.
func compileRegexp(field string, pattern []byte) (*binaryregexp.Regexp, error) {
	regexps.Lock()
	defer regexps.Unlock()
	if re, ok := regexps.compiled[string(pattern)]; ok {
		return re, nil
	}
	latin1 := make([]rune, len(pattern))
	for i, b := range pattern {
		latin1[i] = rune(b)
	}
	// Parsing first keeps a pattern such as "a)|(b" from escaping the anchors.
	parsed, err := syntax.Parse(string(latin1), syntax.Perl)
	if err != nil {
		return nil, invalid("invalid filter: %s: %q", field, err)
	}
	re, err := binaryregexp.Compile(`\A(?:` + parsed.String() + `)\z`)
	if err != nil {
		return nil, invalid("invalid filter: %s: %q", field, err)
	}
	if len(regexps.compiled) >= maxCachedRegexps {
		clear(regexps.compiled)
	}
	regexps.compiled[string(pattern)] = re
	return re, nil
}

package conformance

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// comparable takes out of two answers what two real tables need not agree on.
func (c *Comparison) comparable(req proto.Message, want, got answer) (answer, answer) {
	if read, ok := req.(*pb.ReadRowsRequest); ok {
		reachedLimit := read.RowsLimit > 0 && int64(len(got.lines)) == read.RowsLimit
		got.lines = slices.DeleteFunc(got.lines, func(line string) bool {
			return strings.HasPrefix(line, `"`+c.setup.OtherTenant+"#")
		})
		if reachedLimit { // the other tenant's rows counted towards it
			want.lines = want.lines[:min(len(want.lines), len(got.lines))]
		}
	}
	for _, lines := range [][]string{want.lines, got.lines} {
		for i, line := range lines {
			lines[i] = hideServerTimes(sortCopies(line))
		}
	}
	return want, got
}

// cellTime matches a cell's timestamp. No generated qualifier or value holds an "@".
var cellTime = regexp.MustCompile(`@\d+=`)

// hideServerTimes replaces each timestamp that no request can have given.
func hideServerTimes(line string) string {
	return cellTime.ReplaceAllStringFunc(line, func(match string) string {
		micros, err := strconv.ParseInt(match[1:len(match)-1], 10, 64)
		if err != nil || micros == farFuture || slices.Contains(timestamps, micros) {
			return match
		}
		return "@now="
	})
}

// sortCopies orders the copies that an interleave makes of one cell, as the service leaves that open.
func sortCopies(line string) string {
	cells := strings.Split(line, cellSeparator)
	place := func(i int) string {
		columnAndTime, _, _ := strings.Cut(cells[i], "=")
		return columnAndTime
	}
	for start, end := 0, 0; start < len(cells); start = end {
		for end < len(cells) && place(end) == place(start) {
			end++
		}
		slices.Sort(cells[start:end])
	}
	return strings.Join(cells, cellSeparator)
}

// difference describes where two answers part.
func difference(req proto.Message, want, got answer) string {
	same := 0
	for same < min(len(want.lines), len(got.lines)) && want.lines[same] == got.lines[same] {
		same++
	}
	from := func(a answer) string {
		switch {
		case a.err != nil:
			return a.err.Error()
		case same < len(a.lines):
			return strings.ReplaceAll(a.lines[same], cellSeparator, " ")
		}
		return fmt.Sprintf("success and %d results", len(a.lines))
	}
	request := padding.ReplaceAllString(fmt.Sprint(req), "...")
	return fmt.Sprintf("for %s {%.400s} the plain table gave [%.300s] and the proxy [%.300s]",
		req.ProtoReflect().Descriptor().Name(), request, from(want), from(got))
}

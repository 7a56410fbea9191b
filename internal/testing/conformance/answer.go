package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// answer is a reply in a form that can be compared: its rows or other results, and its error.
type answer struct {
	lines []string
	err   error
}

func (a answer) code() codes.Code { return status.Code(a.err) }

func (a answer) equal(b answer) bool { return a.code() == b.code() && slices.Equal(a.lines, b.lines) }

// joinAnswers makes one answer of a bulk write's, with the first error.
func joinAnswers(entries []answer, err error) answer {
	all := answer{err: err}
	for _, entry := range entries {
		all.lines = append(all.lines, entry.lines...)
		all.err = cmp.Or(all.err, entry.err)
	}
	return all
}

// padding matches what would only clutter a request in a report.
var padding = regexp.MustCompile(`[bkq]{50,}|table_name:\S+`)

// cellSeparator parts the key and the cells in a row's line. Quoting keeps it out of all of them.
const cellSeparator = "\t"

// cellList keeps the order within each family. That of the families is unspecified.
type cellList map[string][]string

func (l *cellList) add(family string, qualifier []byte, timestamp int64, value []byte, labels []string) {
	if *l == nil {
		*l = cellList{}
	}
	cell := fmt.Sprintf("%s:%q@%d=%q%s", family, qualifier, timestamp, value, strings.Join(labels, ","))
	(*l)[family] = append((*l)[family], cell)
}

func (l cellList) line(key []byte) string {
	parts := []string{fmt.Sprintf("%q", key)}
	for _, family := range slices.Sorted(maps.Keys(l)) {
		parts = append(parts, l[family]...)
	}
	return strings.Join(parts, cellSeparator)
}

func rowLine(r *pb.Row) string {
	var cells cellList
	for _, family := range r.GetFamilies() {
		for _, column := range family.Columns {
			for _, c := range column.Cells {
				cells.add(family.Name, column.Qualifier, c.TimestampMicros, c.Value, c.Labels)
			}
		}
	}
	return cells.line(r.GetKey())
}

// rowDecoder turns chunks into a line for each row.
type rowDecoder struct {
	lines []string

	key              []byte // nil between rows
	family           string
	qualifier, value []byte
	first            *pb.ReadRowsResponse_CellChunk // of the cell
	cells            cellList
}

func (d *rowDecoder) add(chunks []*pb.ReadRowsResponse_CellChunk) error {
	for _, c := range chunks {
		if c.GetResetRow() {
			*d = rowDecoder{lines: d.lines}
			continue
		}
		if d.key == nil {
			if len(c.RowKey) == 0 || c.FamilyName == nil || c.Qualifier == nil {
				return errors.New("a row starts without its key, family or qualifier")
			}
			d.key = c.RowKey
		}
		d.addToCell(c)
		if c.GetCommitRow() {
			*d = rowDecoder{lines: append(d.lines, d.cells.line(d.key))}
		}
	}
	return nil
}

func (d *rowDecoder) addToCell(c *pb.ReadRowsResponse_CellChunk) {
	if c.FamilyName != nil {
		d.family = c.FamilyName.Value
	}
	if c.Qualifier != nil {
		d.qualifier = c.Qualifier.Value
	}
	if d.first == nil {
		d.first = c
	}
	d.value = append(d.value, c.Value...)
	if c.ValueSize == 0 {
		d.cells.add(d.family, d.qualifier, d.first.TimestampMicros, d.value, d.first.Labels)
		d.first = nil
		d.value = nil
	}
}

package keylist

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// record is a row of a table that is not blank. Its cells have no white space around them.
type record struct {
	line  int
	cells []string
}

// table reads a CSV file row by row.
type table struct{ rows *csv.Reader }

func newTable(content string, separator rune) table {
	rows := csv.NewReader(strings.NewReader(content))
	rows.Comma = separator
	rows.FieldsPerRecord = -1
	rows.TrimLeadingSpace = separator != '\t' // it would swallow empty cells
	return table{rows}
}

// openTable takes the separator that splits the first row, or else the comma.
func openTable(content string) table {
	for _, separator := range []rune{'\t', ',', ';'} {
		if first, err := newTable(content, separator).next(); err == nil && len(first.filled()) > 1 {
			return newTable(content, separator)
		}
	}
	for _, separator := range []rune{',', ';', '\t'} { // a spreadsheet pads one column with empty ones
		if first, err := newTable(content, separator).next(); err == nil && len(first.cells) > 1 {
			return newTable(content, separator)
		}
	}
	return newTable(content, ',')
}

// next returns [io.EOF] after the last row.
func (t table) next() (record, error) {
	for {
		cells, err := t.rows.Read()
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			cause := fmt.Errorf("%w: put each name in one pair of double quotes, or in none", bad.Err)
			return record{}, onLine(bad.StartLine, cause)
		}
		if err != nil {
			return record{}, err
		}
		r := record{cells: cells}
		r.line, _ = t.rows.FieldPos(0)
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
		if len(r.filled()) > 0 {
			return r, nil
		}
	}
}

func (r record) filled() []string {
	return slices.DeleteFunc(slices.Clone(r.cells), func(cell string) bool { return cell == "" })
}

// shape is how a table's first row says that the rest are to be read.
type shape struct {
	header []string // nil if the first row is data
	column int      // -1 if each row is to hold nothing but a name
}

func shapeOf(first record, column string) (shape, error) {
	if err := CheckText(strings.ReplaceAll(strings.Join(first.cells, " "), "\n", " ")); err != nil {
		return shape{}, err
	}
	if index, ok := columnNumber(column); ok {
		s := shape{column: index}
		headings := slices.Concat(tenantHeadings, likelyHeadings)
		if index < len(first.cells) && slices.Contains(headings, plain(first.cells[index])) {
			s.header = first.cells
		}
		return s, nil
	}
	index, err := headedColumn(first.cells, column)
	switch {
	case err != nil:
		return shape{}, err
	case index >= 0:
		return shape{header: first.cells, column: index}, nil
	case column != "":
		return shape{}, fmt.Errorf("no column is headed %s; the first row has %s",
			text.Show(column), text.Some(first.cells))
	}
	return shape{column: -1}, nil
}

func isTenantHeading(cell string) bool { return slices.Contains(tenantHeadings, plain(cell)) }

func (s shape) nameIn(r record) (string, error) {
	filled := r.filled()
	switch {
	case s.column < 0 && slices.ContainsFunc(filled, isTenantHeading):
		return "", errors.New("this looks like the header: remove the lines above it")
	case s.column < 0 && len(filled) > 1:
		return "", fmt.Errorf("there are several columns (%s) and none is headed \"tenant\": "+
			"choose one with --tenants-column, or put a name that has a separator in double quotes", text.Some(filled))
	case s.column < 0:
		return filled[0], nil
	case s.column >= len(r.cells):
		return "", fmt.Errorf("there is no column %d", s.column+1)
	case s.header != nil && len(record{cells: r.cells[min(len(s.header), len(r.cells)):]}.filled()) > 0:
		return "", errors.New("there are more columns than in the header: quote a cell that has a separator")
	}
	return r.cells[s.column], nil
}

func tenantsFromTable(content, column string) (list TenantList, err error) {
	var s shape
	for t, first := openTable(content), true; ; first = false {
		r, err := t.next()
		if errors.Is(err, io.EOF) {
			return list, nil
		}
		if err != nil {
			return list, err
		}
		if first {
			s, err = shapeOf(r, column)
		}
		if err != nil {
			return list, onLine(r.line, err)
		}
		if slices.Equal(r.cells, s.header) { // also further down, where files were joined
			list.Heading = s.header[s.column]
			continue
		}
		name, err := s.nameIn(r)
		if err == nil {
			err = checkName(name)
		}
		if err != nil {
			return list, onLine(r.line, err)
		}
		list.Names = append(list.Names, name)
	}
}

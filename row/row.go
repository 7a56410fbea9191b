// Package row holds the values that every other package speaks in: rows, cells, key ranges and
// table schemas.
//
// A row is one flat slice of cells whose qualifiers and values may point into a shared buffer, so
// reading and copying a row needs no allocation per cell.
package row

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// Cell is one version of one column.
type Cell struct {
	Family    string
	Qualifier []byte
	Timestamp int64 // microseconds since the Unix epoch
	Value     []byte
	Labels    []string // set by a read filter, never stored
}

// Row is a key and its cells, in the order of [Compare]. A row with no cells does not exist.
type Row struct {
	Key   string
	Cells []Cell
}

// Compare orders cells by family, then qualifier, then newest first.
func Compare(a, b Cell) int {
	if a.Family != b.Family {
		return strings.Compare(a.Family, b.Family)
	}
	if c := bytes.Compare(a.Qualifier, b.Qualifier); c != 0 {
		return c
	}
	return cmp.Compare(b.Timestamp, a.Timestamp)
}

// Sort puts cells in the order of [Compare], keeping duplicates in their given order.
func Sort(cells []Cell) {
	if !slices.IsSortedFunc(cells, Compare) {
		slices.SortStableFunc(cells, Compare)
	}
}

// SameColumn reports whether two cells are versions of one column.
func SameColumn(a, b Cell) bool {
	return a.Family == b.Family && bytes.Equal(a.Qualifier, b.Qualifier)
}

// Equal reports whether two sorted lists hold the same columns, timestamps and values.
func Equal(a, b []Cell) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range a {
		x, y := &a[i], &b[i]
		if x.Timestamp != y.Timestamp || x.Family != y.Family ||
			!bytes.Equal(x.Qualifier, y.Qualifier) || !bytes.Equal(x.Value, y.Value) {
			return false
		}
	}
	return true
}

// Size counts the bytes of the key and of each cell's family, qualifier, timestamp and value.
func (r Row) Size() int {
	n := len(r.Key)
	for i := range r.Cells {
		c := &r.Cells[i]
		n += len(c.Family) + len(c.Qualifier) + 8 + len(c.Value)
	}
	return n
}

// Clone returns a row that shares no memory with r.
func (r Row) Clone() Row {
	if len(r.Cells) == 0 {
		return Row{Key: r.Key}
	}
	n := 0
	for i := range r.Cells {
		n += len(r.Cells[i].Qualifier) + len(r.Cells[i].Value)
	}
	buf := make([]byte, 0, n)
	keep := func(b []byte) []byte {
		start := len(buf)
		buf = append(buf, b...)
		return buf[start:len(buf):len(buf)]
	}
	cells := slices.Clone(r.Cells)
	for i := range cells {
		c := &cells[i]
		c.Qualifier = keep(c.Qualifier)
		c.Value = keep(c.Value)
		c.Labels = slices.Clone(c.Labels)
	}
	return Row{Key: r.Key, Cells: cells}
}

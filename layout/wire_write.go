package layout

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/btmigrate/btmigrate/row"
)

// The field numbers of google.bigtable.v2.Row. Its three levels are numbered alike: field 1 says
// which one this is (a family's name, a column's qualifier, a cell's timestamp) and field 2 is what
// it holds (a row's families, a family's columns, a column's cells, a cell's value).
const (
	fieldID       = 1
	fieldContents = 2

	tagName      = fieldID<<3 | byte(protowire.BytesType)
	tagTimestamp = fieldID<<3 | byte(protowire.VarintType)
	tagContents  = fieldContents<<3 | byte(protowire.BytesType)
)

// rowWriter writes sorted cells as a google.bigtable.v2.Row. A message's length precedes it, so
// measure finds the lengths first.
type rowWriter struct {
	// sizes holds the length of each Family and Column message, in the order of writing.
	sizes []int
}

// opens reports whether cell i is the first of its family, and of its column.
func opens(cells []row.Cell, i int) (family, column bool) {
	family = i == 0 || cells[i].Family != cells[i-1].Family
	return family, family || !bytes.Equal(cells[i].Qualifier, cells[i-1].Qualifier)
}

// measure returns the length of the row's message.
func (w *rowWriter) measure(cells []row.Cell) int {
	w.sizes = w.sizes[:0]
	total := 0
	for i := 0; i < len(cells); {
		name, at := cells[i].Family, len(w.sizes)
		w.sizes = append(w.sizes, 0)
		family := sizeOptional(len(name))
		for i < len(cells) && cells[i].Family == name {
			column := sizeOptional(len(cells[i].Qualifier))
			for next := false; !next; {
				column += sizeField(sizeCell(&cells[i]))
				i++
				if i == len(cells) {
					break
				}
				_, next = opens(cells, i)
			}
			w.sizes = append(w.sizes, column)
			family += sizeField(column)
		}
		w.sizes[at] = family
		total += sizeField(family)
	}
	return total
}

// append writes the cells that were last measured.
func (w *rowWriter) append(b []byte, cells []row.Cell) []byte {
	sizes := w.sizes
	for i := range cells {
		c := &cells[i]
		family, column := opens(cells, i)
		if family {
			b = appendOptional(appendHeader(b, tagContents, sizes[0]), tagName, c.Family)
			sizes = sizes[1:]
		}
		if column {
			b = appendOptional(appendHeader(b, tagContents, sizes[0]), tagName, c.Qualifier)
			sizes = sizes[1:]
		}
		b = appendHeader(b, tagContents, sizeCell(c))
		if c.Timestamp != 0 {
			b = protowire.AppendVarint(append(b, tagTimestamp), uint64(c.Timestamp))
		}
		b = appendOptional(b, tagContents, c.Value)
	}
	return b
}

func sizeCell(c *row.Cell) int {
	n := sizeOptional(len(c.Value))
	if c.Timestamp != 0 {
		n += 1 + protowire.SizeVarint(uint64(c.Timestamp))
	}
	return n
}

func sizeField(n int) int { return 1 + protowire.SizeBytes(n) }

// sizeOptional is the size of a string field, which proto3 leaves out when it is empty.
func sizeOptional(n int) int {
	if n == 0 {
		return 0
	}
	return sizeField(n)
}

func appendHeader(b []byte, tag byte, size int) []byte {
	return protowire.AppendVarint(append(b, tag), uint64(size))
}

func appendOptional[T string | []byte](b []byte, tag byte, text T) []byte {
	if len(text) == 0 {
		return b
	}
	return append(appendHeader(b, tag, len(text)), text...)
}

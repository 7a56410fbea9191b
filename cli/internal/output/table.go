package output

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Table aligns columns. Nothing appears before Flush.
type Table struct {
	w   io.Writer
	buf strings.Builder
	tw  *tabwriter.Writer
}

// NewTable starts a table on w, with a header if one is given.
func NewTable(w io.Writer, header ...any) *Table {
	t := &Table{w: w}
	t.tw = tabwriter.NewWriter(&t.buf, 0, 0, 2, ' ', 0)
	if len(header) > 0 {
		t.Row(header...)
	}
	return t
}

// Row adds a line. Each cell is formatted with %v and kept to one line.
func (t *Table) Row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = OneLine(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.tw, strings.Join(texts, "\t"))
}

// Flush writes the table.
func (t *Table) Flush() {
	_ = t.tw.Flush() // it writes to memory
	for line := range strings.Lines(t.buf.String()) {
		fmt.Fprintln(t.w, strings.TrimRight(line, " \n"))
	}
}

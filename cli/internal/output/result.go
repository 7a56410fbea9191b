package output

import (
	"encoding/json"
	"io"
	"strings"
)

// Line writes v as JSON on one line.
func Line(w io.Writer, v any) error {
	enc := json.NewEncoder(JSON(w))
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// Rendered writes what render does, with control characters other than newlines escaped.
func Rendered(w io.Writer, render func(io.Writer)) error {
	var b strings.Builder
	render(&b)
	_, err := io.WriteString(w, Escape(b.String()))
	return err
}

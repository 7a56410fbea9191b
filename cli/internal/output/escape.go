// Package output formats what migratectl prints, so that users' bytes cannot drive a terminal, break a
// line or collide in JSON.
package output

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text returns a writer that passes text through [Escape]. Writes must hold whole characters.
func Text(w io.Writer) io.Writer { return filtered{w, Escape} }

// JSON is [Text] for JSON, which stays valid.
func JSON(w io.Writer) io.Writer { return filtered{w, escapeJSON} }

// Escape escapes whatever a terminal would not simply show, except newlines.
func Escape(s string) string {
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if r == '\n' || (unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1)) {
			b.WriteString(s[:size])
		} else {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// OneLine is Escape for text that must not start a new line either, such as a reason.
func OneLine(s string) string { return strings.ReplaceAll(Escape(s), "\n", `\n`) }

// escapeJSON escapes the invisible characters that JSON allows raw, such as DEL and the C1 controls.
func escapeJSON(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r > '~' }) { // JSON has escaped the rest
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if r == '\n' || unicode.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// filtered passes each write through a function.
type filtered struct {
	w      io.Writer
	filter func(string) string
}

func (f filtered) Write(p []byte) (int, error) {
	if _, err := io.WriteString(f.w, f.filter(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}

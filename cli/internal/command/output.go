package command

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// print writes a command's result to stdout: result itself under --json, and otherwise what render
// writes. Control characters other than newlines are escaped either way; put users' names through
// text.Show, and their sentences through [oneLine], so that they cannot break a line.
//
// Once a JSON result is out, an error goes to stderr alone, so stdout never mixes the two.
func (a *app) print(result any, render func(w io.Writer)) error {
	if a.json {
		return a.printJSON(result)
	}
	var b strings.Builder
	render(&b)
	_, err := io.WriteString(a.env.Stdout, safeText(b.String()))
	return err
}

// conclude ends a command that has something to show whether or not it failed. Under --json the
// result of one that failed goes inside its error.
func (a *app) conclude(err error, result any, render func(w io.Writer)) error {
	if err != nil && a.json {
		a.partial = result
		return err
	}
	return cmp.Or(err, a.print(result, render))
}

// printJSON writes v to stdout on one line.
func (a *app) printJSON(v any) error {
	a.printed = true
	enc := json.NewEncoder(filtered{a.env.Stdout, safeJSON})
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// notef writes a line for the operator to stderr.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, safeText(fmt.Sprintf(format, args...)))
}

// jsonName is a tenant's name or a row key in a JSON result. A percent sign, and each byte that is not
// part of valid UTF-8, is percent-encoded. So no two names collide, and ordinary ones are unchanged.
type jsonName string

// MarshalText implements [encoding.TextMarshaler].
func (n jsonName) MarshalText() (out []byte, _ error) {
	for s := string(n); s != ""; {
		r, size := utf8.DecodeRuneInString(s)
		if r == '%' || (r == utf8.RuneError && size == 1) {
			out = fmt.Appendf(out, "%%%02X", s[0])
		} else {
			out = append(out, s[:size]...)
		}
		s = s[size:]
	}
	return out, nil
}

// jsonNames returns names for a JSON result. It is never null.
func jsonNames(names []string) []jsonName {
	out := make([]jsonName, len(names))
	for i, name := range names {
		out[i] = jsonName(name)
	}
	return out
}

// safeText escapes whatever a terminal would not simply show, except newlines.
func safeText(s string) string {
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

// oneLine is safeText for text that must not start a new line either, such as a reason.
func oneLine(s string) string { return strings.ReplaceAll(safeText(s), "\n", `\n`) }

// safeJSON escapes the invisible characters that JSON allows raw, such as DEL and the C1 controls.
func safeJSON(s string) string {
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

// filtered passes each write through a function. Writes must hold whole characters.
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

// table aligns columns. Nothing appears before flush.
type table struct {
	w   io.Writer
	buf strings.Builder
	tw  *tabwriter.Writer
}

// newTable starts a table on w, with a header if one is given.
func newTable(w io.Writer, header ...any) *table {
	t := &table{w: w}
	t.tw = tabwriter.NewWriter(&t.buf, 0, 0, 2, ' ', 0)
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

// row adds a line. Each cell is formatted with %v and kept to one line.
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = oneLine(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.tw, strings.Join(texts, "\t"))
}

func (t *table) flush() {
	_ = t.tw.Flush() // it writes to memory
	for line := range strings.Lines(t.buf.String()) {
		fmt.Fprintln(t.w, strings.TrimRight(line, " \n"))
	}
}

// counted returns "1 tenant" or "1,200 tenants".
func counted[N int | int64](n N, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(n), noun, "")
}

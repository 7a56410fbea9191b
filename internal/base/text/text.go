// Package text carries users' bytes, such as row keys and tenant names, through JSON and onto
// terminals unchanged and harmless.
package text

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Bytes is a string of any bytes that survives JSON, by percent-encoding.
type Bytes string

// MarshalText implements [encoding.TextMarshaler].
func (b Bytes) MarshalText() ([]byte, error) { return []byte(escape(string(b))), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (b *Bytes) UnmarshalText(text []byte) error {
	s, err := url.PathUnescape(string(text))
	*b = Bytes(s)
	return err
}

func escape(s string) string { return strings.ReplaceAll(url.PathEscape(s), "%2A", "*") }

// List is a list of strings of any bytes that survives JSON, each as [Bytes] does.
type List []string

// MarshalJSON implements [json.Marshaler].
func (l List) MarshalJSON() ([]byte, error) {
	escaped := make([]string, len(l))
	for i, s := range l {
		escaped[i] = escape(s)
	}
	return json.Marshal(escaped)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (l *List) UnmarshalJSON(data []byte) (err error) {
	var items []string
	if err = json.Unmarshal(data, &items); err != nil {
		return err
	}
	for i := range items {
		if items[i], err = url.PathUnescape(items[i]); err != nil {
			return err
		}
	}
	*l = items
	return nil
}

// Show returns s as it is if it is one plain word, and otherwise quoted with Go's escapes.
func Show(s string) string {
	odd := func(r rune) bool { return r == ' ' || r == '"' || r == utf8.RuneError || !unicode.IsPrint(r) }
	if s == "" || strings.ContainsFunc(s, odd) {
		return strconv.Quote(s)
	}
	return s
}

// Some shows the first few of names and counts the rest.
func Some(names []string) string {
	const most = 5
	shown := make([]string, 0, most)
	for _, name := range names[:min(len(names), most)] {
		shown = append(shown, Show(name))
	}
	s := strings.Join(shown, ", ")
	if len(names) > most {
		s += " and " + strconv.Itoa(len(names)-most) + " more"
	}
	return s
}

// Count returns "1 tenant" or "1,200 tenants".
func Count[N int | int64](n N, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(n), noun, "")
}

// Arg returns s as one argument of a command line for bash or zsh.
func Arg(s string) string {
	plain := func(r rune) bool {
		return r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_.:/@+,", r))
	}
	switch {
	case s != "" && !strings.ContainsFunc(s, func(r rune) bool { return !plain(r) }):
		return s
	case !strings.ContainsFunc(s, func(r rune) bool { return r == '\'' || r == utf8.RuneError || !unicode.IsPrint(r) }):
		return "'" + s + "'"
	}
	quoted := []byte("$'")
	for _, c := range []byte(s) { // by bytes, which read the same in every locale
		if c < ' ' || c > '~' || c == '\'' || c == '\\' {
			quoted = fmt.Appendf(quoted, `\x%02x`, c)
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(quoted) + "'"
}

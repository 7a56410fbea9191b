// Package keys parses row key templates such as "{tenant}#{user}#{period}" and matches keys
// against them.
//
// A field holds any bytes, or none, and ends at the first occurrence of the text that follows it.
// A last field with nothing after it takes the rest of the key. {name:8} has a fixed width,
// {reverse(name)} holds a field backwards, and {hash(name,other)%8} is a salt. Outside a field,
// {{ and }} are braces, \xNN is a byte and \\ is a backslash.
package keys

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxKey is Bigtable's limit on a row key, in bytes.
	MaxKey = 4096
	// MaxText is the longest template, in bytes.
	MaxText = 4096
	// MaxParts is the most fields that a template may have, counting its salt.
	MaxParts = 16
)

// Values holds the value of each part of one key, in the order of [Template.Parts].
type Values [MaxParts]string

// Template is a parsed key template. It is immutable and safe for concurrent use.
type Template struct {
	lead  string
	parts []Part
	// salt is the index of the salt, or -1, and salted lists those of the fields that it hashes.
	salt   int
	salted []int
}

// Lead returns the literal text before the first part.
func (t *Template) Lead() string { return t.lead }

// Parts returns the fields and the salt in key order. The caller must not change them.
func (t *Template) Parts() []Part { return t.parts }

// Index returns the position of a field in [Template.Parts], or -1.
func (t *Template) Index(name string) int {
	for i := range t.parts {
		if p := &t.parts[i]; p.Name == name && !p.IsSalt() {
			return i
		}
	}
	return -1
}

// HasField reports whether the template has a field of that name.
func (t *Template) HasField(name string) bool { return t.Index(name) >= 0 }

// HasSalt reports whether the template has a salt.
func (t *Template) HasSalt() bool { return t.salt >= 0 }

// CheckSource returns an error if the template has a function, as one that describes existing keys may not.
func (t *Template) CheckSource() error {
	for i := range t.parts {
		switch p := &t.parts[i]; {
		case p.IsSalt():
			return errors.New("only the target's key (layout.key) may have a salt; " +
				"match a salt that the source already has with a plain field, such as {salt:1}")
		case p.Reversed:
			return fmt.Errorf("only the target's key (layout.key) may have %s; "+
				"match a field that the source already holds in reverse with a plain one", p)
		}
	}
	return nil
}

// String returns the canonical text: printable ASCII, and the same for all equivalent templates.
func (t *Template) String() string {
	var b strings.Builder
	writeLiteral(&b, t.lead)
	for i := range t.parts {
		b.WriteString(t.parts[i].String())
		writeLiteral(&b, t.parts[i].After)
	}
	return b.String()
}

func writeLiteral(b *strings.Builder, text string) {
	for _, c := range []byte(text) {
		switch {
		case c == '{' || c == '}' || c == '\\':
			b.Write([]byte{c, c})
		case c < ' ' || c > '~':
			fmt.Fprintf(b, `\x%02x`, c)
		default:
			b.WriteByte(c)
		}
	}
}

// Split reports whether key fits, and if so leaves the value of each part in v.
func (t *Template) Split(key string, v *Values) bool {
	rest, ok := strings.CutPrefix(key, t.lead)
	for i := 0; ok && i < len(t.parts); i++ {
		v[i], rest, ok = t.parts[i].Cut(rest)
		v[i] = t.parts[i].Text(v[i])
	}
	return ok && rest == "" && (t.salt < 0 || v[t.salt] == t.parts[t.salt].Salt(v, t.salted))
}

// Fits reports whether the whole of key matches the template, salt included.
func (t *Template) Fits(key string) bool {
	var v Values
	return t.Split(key, &v)
}

// Field returns a field of key, and whether key fits. The value is empty if the key does not fit or
// the template has no such field. It does not allocate.
func (t *Template) Field(key, name string) (value string, fits bool) {
	var v Values
	if !t.Split(key, &v) {
		return "", false
	}
	if i := t.Index(name); i >= 0 {
		return v[i], true
	}
	return "", true
}

// Fixed returns the value that every fitting key with this prefix has for a field, if the prefix
// holds the field and the text that ends it. A field that takes the rest of the key is never
// fixed. What follows is not looked at, so Fixed also reads a field from a key that does not fit.
func (t *Template) Fixed(prefix, name string) (value string, ok bool) {
	last := t.Index(name)
	if last < 0 || t.parts[last].Open() {
		return "", false
	}
	rest, ok := strings.CutPrefix(prefix, t.lead)
	for i := 0; ok && i < last; i++ {
		_, rest, ok = t.parts[i].Cut(rest)
	}
	if !ok {
		return "", false
	}
	field := t.parts[last]
	field.After = field.End()
	field.spare = 0
	value, _, ok = field.Cut(rest)
	return field.Text(value), ok
}

// Closed reports whether every key with this prefix fits.
func (t *Template) Closed(prefix string) bool {
	last := len(t.parts) - 1
	return t.parts[last].Open() && !slices.Contains(t.salted, last) && t.Fits(prefix)
}

// PrefixFor returns the prefix that selects the keys with this value in the template's first field.
// It fails for any other field, for a value that the field cannot hold, and for a field that takes
// the rest of the key, where the prefix would select longer values too.
func (t *Template) PrefixFor(name, value string) (prefix string, ok bool) {
	if p := &t.parts[0]; t.Index(name) == 0 && !p.Open() && p.Holds(value) {
		return t.lead + p.Text(value) + p.End(), true
	}
	return "", false
}

// CheckValue returns an error unless a key built with this value would read back with it.
func (t *Template) CheckValue(name, value string) error {
	i := t.Index(name)
	if i < 0 {
		return fmt.Errorf("key template %s has no field %q", t, name)
	}
	switch p := &t.parts[i]; {
	case len(value) > MaxKey:
		return fmt.Errorf("%s cannot hold %d bytes: a row key has at most %d", p, len(value), MaxKey)
	case p.Holds(value):
		return nil
	case p.Width > 0:
		return fmt.Errorf("%s cannot hold %q, which has %d bytes", p, value, len(value))
	default:
		return fmt.Errorf("%s cannot hold %q: the field ends at the first %q", p, value, p.End())
	}
}

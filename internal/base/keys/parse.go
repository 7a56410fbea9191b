package keys

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	maxBuckets  = 256
	namePattern = `[A-Za-z_][A-Za-z0-9_-]{0,63}`
	listPattern = `\((` + namePattern + `(?:, ?` + namePattern + `)*)\)`
)

var (
	fieldSyntax = regexp.MustCompile(`^\{(?:(` + namePattern + `)|reverse\((` + namePattern + `)\))(?::([0-9]+))?\}$`)
	saltSyntax  = regexp.MustCompile(`^\{hash` + listPattern + `%([0-9]+)\}$`)
)

// Parse reads a template. It refuses one under which a key could be read in two ways.
func Parse(text string) (*Template, error) {
	if len(text) > MaxText {
		return nil, fmt.Errorf("key template has %d bytes; the limit is %d", len(text), MaxText)
	}
	p := parser{text: text}
	t, err := p.template()
	if err != nil {
		return nil, fmt.Errorf("key template %#q, position %d: %w", text, p.pos+1, err)
	}
	if n := len(t.String()); n > MaxText {
		return nil, fmt.Errorf("key template has %d bytes once escaped; the limit is %d", n, MaxText)
	}
	return t, nil
}

// parser leaves pos at the start of whatever it refuses.
type parser struct {
	text string
	pos  int
}

func (p *parser) template() (*Template, error) {
	t, saltPos := &Template{salt: -1}, 0
	var err error
	if t.lead, err = p.literal(); err != nil {
		return nil, err
	}
	for p.pos < len(p.text) {
		part, size, err := parsePart(p.text[p.pos:])
		if err != nil {
			return nil, err
		}
		if err := t.admit(&part); err != nil {
			return nil, err
		}
		if part.IsSalt() {
			t.salt = len(t.parts)
			saltPos = p.pos
		}
		p.pos += size
		if part.After, err = p.literal(); err != nil {
			return nil, err
		}
		t.parts = append(t.parts, part)
	}
	if len(t.parts) == 0 {
		return nil, errors.New("no field; write one as {name}")
	}
	if t.HasSalt() {
		for _, name := range t.parts[t.salt].Hashed {
			if !t.HasField(name) {
				p.pos = saltPos
				return nil, fmt.Errorf("the salt hashes {%s}, which is not in this template", name)
			}
			t.salted = append(t.salted, t.Index(name))
		}
	}
	if n := t.shortestKey(); n > MaxKey {
		return nil, fmt.Errorf("the shortest key has %d bytes; a row key has at most %d", n, MaxKey)
	}
	return t, nil
}

// admit checks that part may come next.
func (t *Template) admit(part *Part) error {
	switch n := len(t.parts); {
	case n == MaxParts:
		return fmt.Errorf("more than %d fields", MaxParts)
	case part.IsSalt() && t.HasSalt():
		return errors.New("a second salt; a key has at most one")
	case !part.IsSalt() && t.HasField(part.Name):
		return fmt.Errorf("field {%s} is repeated", part.Name)
	case n > 0 && t.parts[n-1].Open():
		return fmt.Errorf("nothing marks where %s ends and %s begins; put text between them or give the first a width",
			&t.parts[n-1], part)
	}
	return nil
}

func (t *Template) shortestKey() int {
	n := len(t.lead)
	for _, p := range t.parts {
		n += p.Width + len(p.After)
	}
	return n
}

// literal reads up to the next part or the end.
func (p *parser) literal() (string, error) {
	var out []byte
	for p.pos < len(p.text) {
		rest := p.text[p.pos:]
		c, size := rest[0], 1
		switch {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"), strings.HasPrefix(rest, `\\`):
			size = 2
		case c == '{':
			return string(out), nil
		case c == '}':
			return "", errors.New("} closes no field; write }} for a literal brace")
		case c == '\\':
			b, _ := hex.DecodeString(rest[min(2, len(rest)):min(4, len(rest))])
			if len(b) != 1 || rest[1] != 'x' {
				return "", errors.New(`bad escape; write \xNN for a byte and \\ for a backslash`)
			}
			c = b[0]
			size = 4
		}
		out = append(out, c)
		p.pos += size
	}
	return string(out), nil
}

// parsePart reads the field or salt that s starts with, and returns the length of its text.
func parsePart(s string) (Part, int, error) {
	s = s[:strings.IndexByte(s, '}')+1]
	if s == "" {
		return Part{}, 0, errors.New("{ is never closed; write {{ for a literal brace")
	}
	if m := saltSyntax.FindStringSubmatch(s); m != nil {
		n, err := strconv.Atoi(m[2])
		if err != nil || n < 2 || n > maxBuckets {
			return Part{}, 0, fmt.Errorf("a salt has 2 to %d buckets, not %s", maxBuckets, m[2])
		}
		values := salts(n)
		hashed, err := parseList(m[1])
		return Part{Hashed: hashed, Width: len(values[0]), Salts: values}, len(s), err
	}
	m := fieldSyntax.FindStringSubmatch(s)
	if m == nil {
		return Part{}, 0, fmt.Errorf("%q is not {name}, {name:WIDTH}, {reverse(name)} or {hash(name,...)%%N}; "+
			"a name is up to 64 letters, digits, _ and -, and starts with a letter or _", s)
	}
	part := Part{Name: m[1] + m[2], Reversed: m[2] != ""}
	if m[3] == "" {
		return part, len(s), nil
	}
	width, err := strconv.Atoi(m[3])
	if err != nil || width < 1 || width > MaxKey {
		return Part{}, 0, fmt.Errorf("a width is 1 to %d bytes, not %s", MaxKey, m[3])
	}
	part.Width = width
	return part, len(s), nil
}

// parseList reads the names that a function is given.
func parseList(text string) ([]string, error) {
	names := strings.Split(strings.ReplaceAll(text, " ", ""), ",")
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("(%s) has %s twice", text, name)
		}
	}
	return names, nil
}

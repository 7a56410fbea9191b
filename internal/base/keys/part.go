package keys

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Part is a field or a salt, with the literal text that follows it.
type Part struct {
	// Name is the field's name. A salt has none.
	Name string
	// Hashed names the fields that a salt hashes.
	Hashed []string
	// Reversed means that the key holds the field's bytes in reverse.
	Reversed bool
	// Width is the fixed width in bytes, or 0.
	Width int
	// Salts lists every value of a salt in order. It is nil for a field.
	Salts []string
	// After is the text up to the next part or the end of the key.
	After string

	spare int // how many bytes at the end of After are no part of [Part.End]
}

// IsSalt reports whether the part is a salt.
func (p *Part) IsSalt() bool { return p.Salts != nil }

// Open reports whether the part takes the rest of the key.
func (p *Part) Open() bool { return p.Width == 0 && p.After == "" }

// End returns the text at whose first occurrence a field without a width ends. That is After, or
// among [Shapes] perhaps only the start of it.
func (p *Part) End() string { return p.After[:len(p.After)-p.spare] }

// Salt returns the salt's text for the values of the fields that it hashes, which lie at those indexes of v.
func (p *Part) Salt(v *Values, at []int) string {
	if len(at) == 1 {
		return p.Salts[xxhash.Sum64String(v[at[0]])%uint64(len(p.Salts))]
	}
	var buf [256]byte
	joined := buf[:0]
	for _, i := range at {
		joined = append(append(joined, v[i]...), 0)
	}
	return p.Salts[xxhash.Sum64(joined[:len(joined)-1])%uint64(len(p.Salts))]
}

// Text returns a value as the key holds it. It is its own inverse.
func (p *Part) Text(value string) string {
	if !p.Reversed {
		return value
	}
	b := []byte(value)
	slices.Reverse(b)
	return string(b)
}

// Cut reads the part's text, and the text after it, from the front of s. The value is empty on failure.
func (p *Part) Cut(s string) (value, rest string, ok bool) {
	n := p.Width
	switch {
	case p.Open():
		return s, "", true
	case n == 0:
		n = strings.Index(s, p.End())
	}
	if n < 0 || len(s) < n || !strings.HasPrefix(s[n:], p.After) {
		return "", "", false
	}
	return s[:n], s[n+len(p.After):], true
}

// Holds reports whether a key that is built with value would read back with it.
func (p *Part) Holds(value string) bool {
	if p.Width > 0 {
		return len(value) == p.Width
	}
	if p.After == "" {
		return true
	}
	text, end := p.Text(value), p.End()
	// The value's tail can start the terminator early: "a#" followed by "##" reads back as "a".
	for n := 1; n < len(end); n++ {
		if strings.HasSuffix(text, end[:n]) && strings.HasPrefix(end, end[n:]) {
			return false
		}
	}
	return !strings.Contains(text, end)
}

// String returns the part as a template writes it, without the text after it.
func (p *Part) String() string {
	field := p.Name
	if p.Reversed {
		field = "reverse(" + field + ")"
	}
	switch {
	case p.IsSalt():
		return fmt.Sprintf("{hash(%s)%%%d}", strings.Join(p.Hashed, ","), len(p.Salts))
	case p.Width > 0:
		return fmt.Sprintf("{%s:%d}", field, p.Width)
	default:
		return "{" + field + "}"
	}
}

// salts lists 0 to n-1 in decimal, padded to one width so that a salt needs no terminator.
func salts(n int) []string {
	out, width := make([]string, n), len(fmt.Sprint(n-1))
	for i := range out {
		out[i] = fmt.Sprintf("%0*d", width, i)
	}
	return out
}

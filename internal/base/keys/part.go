package keys

import (
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Part is a field or a salt, with the literal text that follows it.
type Part struct {
	// Name is the field's name; for a salt, that of the field it hashes.
	Name string
	// Width is the fixed width in bytes, or 0.
	Width int
	// Salts lists every value of a salt in order. It is nil for a field.
	Salts []string
	// After is the text up to the next part or the end of the key.
	After string
}

// IsSalt reports whether the part is a salt.
func (p *Part) IsSalt() bool { return p.Salts != nil }

// Open reports whether the part takes the rest of the key.
func (p *Part) Open() bool { return p.Width == 0 && p.After == "" }

// Salt returns the salt's text for a value of the field that it hashes.
func (p *Part) Salt(value string) string {
	return p.Salts[xxhash.Sum64String(value)%uint64(len(p.Salts))]
}

// Cut reads the part and the text after it from the front of s. The value is empty on failure.
func (p *Part) Cut(s string) (value, rest string, ok bool) {
	n := p.Width
	switch {
	case p.Open():
		return s, "", true
	case n == 0:
		n = strings.Index(s, p.After)
	case len(s) < n || !strings.HasPrefix(s[n:], p.After):
		n = -1
	}
	if n < 0 {
		return "", "", false
	}
	return s[:n], s[n+len(p.After):], true
}

// Holds reports whether [Part.Cut] would read value back.
func (p *Part) Holds(value string) bool {
	if p.Width > 0 {
		return len(value) == p.Width
	}
	if p.After == "" {
		return true
	}
	// The value's tail can start the terminator early: "a#" followed by "##" reads back as "a".
	for n := 1; n < len(p.After); n++ {
		if strings.HasSuffix(value, p.After[:n]) && strings.HasPrefix(p.After, p.After[n:]) {
			return false
		}
	}
	return !strings.Contains(value, p.After)
}

// String returns the part as a template writes it, without the text after it.
func (p *Part) String() string {
	switch {
	case p.IsSalt():
		return fmt.Sprintf("{hash(%s)%%%d}", p.Name, len(p.Salts))
	case p.Width > 0:
		return fmt.Sprintf("{%s:%d}", p.Name, p.Width)
	default:
		return "{" + p.Name + "}"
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

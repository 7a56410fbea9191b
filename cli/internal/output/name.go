package output

import (
	"fmt"
	"unicode/utf8"
)

// Name is a tenant's name or a Row key in a JSON result. A percent sign, and each byte that is not
// part of valid UTF-8, is percent-encoded. So no two names collide, and ordinary ones are unchanged.
type Name string

// MarshalText implements [encoding.TextMarshaler].
func (n Name) MarshalText() (out []byte, _ error) {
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

// Names returns names for a JSON result. It is never null.
func Names(names []string) []Name {
	out := make([]Name, len(names))
	for i, name := range names {
		out[i] = Name(name)
	}
	return out
}

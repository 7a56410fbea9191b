package keys

import (
	"errors"
	"fmt"
	"strings"
)

// Tenant is the name of the field by which rows migrate.
const Tenant = "tenant"

// MaxShapes is the most shapes that a table may have.
const MaxShapes = 32

// Shapes are the templates of one table's keys. A key has the first shape that it fits.
//
// Where shapes agree up to their tenant, the tenant ends at the separator that they share. Beside {tenant}#{rest}, the
// shape {tenant}#idx#{n} therefore does not take "a#b#idx#1" for a key of tenant "a#b". Otherwise the rows under a
// tenant's prefix would not all be that tenant's.
type Shapes []*Template

// ParseShapes reads the templates of a table. It refuses one that no key would have.
func ParseShapes(texts []string) (Shapes, error) {
	if len(texts) == 0 || len(texts) > MaxShapes {
		return nil, fmt.Errorf("a table has 1 to %d shapes of key, not %d", MaxShapes, len(texts))
	}
	shapes := make(Shapes, len(texts))
	for i, text := range texts {
		t, err := Parse(text)
		if err != nil {
			return nil, err
		}
		shapes[i] = t
	}
	for i, a := range shapes {
		for _, b := range shapes[:i] {
			endTenantsAlike(a, b)
		}
	}
	for i := 1; i < len(shapes); i++ {
		if _, err := commonKey(shapes.Image(i, shapes[i])); errors.Is(err, errNoKey) {
			return nil, fmt.Errorf("no row has the shape %s, as all its keys fit an earlier one; put it before that", shapes[i])
		}
	}
	return shapes, nil
}

func endTenantsAlike(a, b *Template) {
	if !a.HasField(Tenant) || !b.HasField(Tenant) || a.upToTenant() != b.upToTenant() {
		return
	}
	p := &a.parts[a.Index(Tenant)]
	q := &b.parts[b.Index(Tenant)]
	n := sharedSeparator(p.After, q.After)
	if p.After != q.After && (n > 0 || p.Width > 0) {
		p.spare = max(p.spare, len(p.After)-n)
		q.spare = max(q.spare, len(q.After)-n)
	}
}

// sharedSeparator returns the length of what two texts start with alike. That of "#id#" and "#im#" is "#".
func sharedSeparator(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		if n > 0 && isWordByte(a[n]) && !isWordByte(a[0]) {
			break
		}
		n++
	}
	return n
}

func isWordByte(c byte) bool {
	return (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z')
}

// upToTenant returns the canonical text as far as the tenant, which t must have.
func (t *Template) upToTenant() string {
	head := Template{lead: t.lead, parts: append([]Part(nil), t.parts[:t.Index(Tenant)+1]...)}
	head.parts[len(head.parts)-1].After = ""
	return head.String()
}

// Head returns a template that reads the same tenant from every key that has a shape, or "" if there is none.
func (s Shapes) Head() string {
	if len(s) == 1 {
		return s[0].String()
	}
	var head string
	for i, t := range s {
		if !t.HasField(Tenant) {
			return ""
		}
		var text strings.Builder
		text.WriteString(t.upToTenant())
		writeLiteral(&text, t.parts[t.Index(Tenant)].End())
		if i > 0 && text.String() != head {
			return ""
		}
		head = text.String()
	}
	return head
}

// Split returns the shape of key, or -1, and leaves the value of each of its parts in v.
func (s Shapes) Split(key string, v *Values) int {
	for i, t := range s {
		if t.Split(key, v) {
			return i
		}
	}
	return -1
}

// Set has a bit for each of [Shapes].
type Set uint32

// Has reports whether shape i is in the set.
func (s Set) Has(i int) bool { return s&(1<<i) != 0 }

// Reach returns the length of the longest prefix of text that a key of some shape may start with, and those shapes.
func (s Shapes) Reach(text string) (n int, shapes Set) {
	for i, t := range s {
		reach := t.reach(text)
		if reach > n {
			n = reach
			shapes = 0
		}
		if reach == n {
			shapes |= 1 << i
		}
		if reach == len(text) && t.Closed(text) { // it leaves no key to the later ones
			break
		}
	}
	return n, shapes
}

// MayStart reports whether a key of shape i may start with prefix.
func (s Shapes) MayStart(i int, prefix string) bool {
	n, possible := s.Reach(prefix)
	return n == len(prefix) && possible.Has(i)
}

// Or stands between the templates in [Shapes.String].
const Or = " or "

// String returns the canonical text of each shape.
func (s Shapes) String() string {
	texts := make([]string, len(s))
	for i, t := range s {
		texts[i] = t.String()
	}
	return strings.Join(texts, Or)
}

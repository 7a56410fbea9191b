// Package scans finds out which kinds of range an application reads, and which of them a layout would refuse.
//
// A kind says only how many leading fields of the source's key a range fixes. That holds no key and does not depend
// on the layout, so proxies can report it from pending on, and it can be put to a layout that is merely proposed.
package scans

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/row"
)

// Kind is the ranges whose keys agree on the first Fixed fields of the template Key, and on no more.
type Kind struct {
	Key   string `json:"key"`
	Fixed int    `json:"fixed"`
	// Among is a digest of the table's templates, if it has several. A range then has a kind for each shape that it
	// may hold, so a kind speaks only for the rows of its own.
	Among string `json:"among,omitempty"`
}

// digest returns [Kind.Among] for a table of those shapes.
func digest(shapes keys.Shapes) string {
	if len(shapes) == 1 {
		return ""
	}
	return strconv.FormatUint(xxhash.Sum64String(shapes.String()), 16)
}

// String returns the part of the template that the ranges fix, such as "{tenant}#{user}#...".
func (k Kind) String() string {
	template, err := keys.Parse(k.Key)
	if err != nil || k.Fixed >= len(template.Parts()) {
		return k.Key
	}
	free := template.Parts()[k.Fixed].String()
	fixed, _, _ := strings.Cut(template.String(), free)
	return fixed + "..."
}

// templatesOf returns the templates of the source's keys.
func templatesOf(cfg config.Config) (keys.Shapes, error) {
	var texts []string
	for _, shape := range cfg.AllShapes() {
		texts = append(texts, shape.Key)
	}
	return keys.ParseShapes(texts)
}

// fixedBy returns how many leading fields the keys of r that have a shape agree on. It reports false if r holds one
// such key at most, which any layout can read. It does not allocate unless the template leads with text.
func fixedBy(shapes keys.Shapes, shape int, r row.Range) (fixed int, many bool) {
	template := shapes[shape]
	if lead := template.Lead(); lead != "" {
		r = r.Intersect(row.Prefix(lead))
	}
	if r.Empty() || r.IsPoint() || !shapes.MayStart(shape, r.CommonPrefix()) {
		return 0, false
	}
	rest := strings.TrimPrefix(r.CommonPrefix(), template.Lead())
	parts := template.Parts()
	for i := range parts {
		var whole bool
		if _, rest, whole = parts[i].Cut(rest); !whole || parts[i].Open() {
			return i, true
		}
	}
	return 0, false
}

// around returns the range of the keys that agree with key on the first fixed fields, if key fits the template.
func around(template *keys.Template, key string, fixed int) (r row.Range, fits bool) {
	if !template.Fits(key) {
		return r, false
	}
	rest := strings.TrimPrefix(key, template.Lead())
	for i := range fixed {
		_, rest, _ = template.Parts()[i].Cut(rest)
	}
	return row.Prefix(strings.TrimSuffix(key, rest)), true
}

// madeUp returns a key for a template, which will fit unless its separators are as unlikely.
func madeUp(template *keys.Template) string {
	key := template.Lead()
	for _, part := range template.Parts() {
		key += strings.Repeat("7", max(part.Width, 1)) + part.After
	}
	return key
}

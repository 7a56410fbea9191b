// Package exclude is the one definition of the data that a migration leaves out. Whatever copies,
// reads, writes or compares rows asks the same [Rules], so they cannot disagree.
package exclude

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/row"
)

var familySyntax = regexp.MustCompile(`^[-_.a-zA-Z0-9]{1,64}$`)

// Spec says what to leave out.
type Spec struct {
	Families []string
	Columns  []string  // "family:qualifier"
	Keys     []string  // key templates, such as "{tenant}#tmp#{rest}"
	Before   time.Time // cells stamped earlier than this; a whole millisecond
}

// Rules is a checked [Spec]. It is safe for concurrent use. The zero value excludes nothing.
type Rules struct {
	families  []string            // sorted
	columns   map[string][]string // sorted qualifiers by family, for families that are not excluded whole
	keys      []string            // canonical
	templates []*keys.Template    // of keys
	before    int64               // in microseconds, or 0
}

// New checks spec and returns its rules. An error starts with the lower-case name of the field.
func New(spec Spec) (*Rules, error) {
	r := &Rules{families: sortedSet(spec.Families)}
	for _, name := range r.families {
		if !familySyntax.MatchString(name) {
			return nil, fmt.Errorf("families: %.80q is not a family name (1 to 64 letters, digits, '-', '_' and '.')", name)
		}
	}
	if err := r.setColumns(spec.Columns); err != nil {
		return nil, fmt.Errorf("columns: %w", err)
	}
	for _, text := range spec.Keys {
		t, err := keys.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("keys: %w", err)
		}
		if t.HasSalt() {
			return nil, fmt.Errorf("keys: %q has a salt, which only a target key may have", text)
		}
		r.templates = append(r.templates, t)
		r.keys = append(r.keys, t.String())
	}
	if t := spec.Before; !t.IsZero() {
		r.before = t.UnixMicro()
		if r.before <= 0 || t.Year() > 9999 || t.Nanosecond()%int(time.Millisecond) != 0 {
			return nil, fmt.Errorf("before: %s is not a whole millisecond between 1970 and 9999", t.Format(time.RFC3339Nano))
		}
	}
	return r, nil
}

func (r *Rules) setColumns(columns []string) error {
	r.columns = make(map[string][]string)
	for _, column := range sortedSet(columns) {
		family, qualifier, ok := strings.Cut(column, ":")
		if !ok || !familySyntax.MatchString(family) {
			return fmt.Errorf("%.80q is not of the form family:qualifier", column)
		}
		if !r.Family(family) {
			r.columns[family] = append(r.columns[family], qualifier)
		}
	}
	return r.checkFilterSize()
}

func sortedSet(s []string) []string { return slices.Compact(slices.Sorted(slices.Values(s))) }

// Empty reports whether nothing is excluded.
func (r *Rules) Empty() bool { return len(r.templates) == 0 && !r.HasCellRules() }

// HasCellRules reports whether anything other than whole rows is excluded.
func (r *Rules) HasCellRules() bool {
	return len(r.families) > 0 || len(r.columns) > 0 || r.before != 0
}

// Key reports whether the row of that source key is excluded.
func (r *Rules) Key(key string) bool {
	return slices.ContainsFunc(r.templates, func(t *keys.Template) bool { return t.Fits(key) })
}

// Family reports whether the whole family is excluded.
func (r *Rules) Family(name string) bool {
	_, found := slices.BinarySearch(r.families, name)
	return found
}

// Column reports whether the whole column is excluded, by itself or with its family.
func (r *Rules) Column(family string, qualifier []byte) bool {
	for _, q := range r.columns[family] {
		if q == string(qualifier) {
			return true
		}
	}
	return r.Family(family)
}

// Cell reports whether c is excluded by its family, its column or its timestamp.
func (r *Rules) Cell(c *row.Cell) bool {
	return r.tooOld(c.Timestamp) || r.Column(c.Family, c.Qualifier)
}

// tooOld is false for a negative timestamp, which is server time or Bigtable's to refuse.
func (r *Rules) tooOld(timestamp int64) bool { return timestamp >= 0 && timestamp < r.before }

// Keep returns the cells of src that are not excluded: nil if its key is, src.Cells itself if none
// is, and otherwise dst with the rest appended. dst may be src.Cells[:0].
func (r *Rules) Keep(dst []row.Cell, src row.Row) []row.Cell {
	if r.Key(src.Key) {
		return nil
	}
	cells := src.Cells
	if !r.HasCellRules() {
		return cells
	}
	first := 0
	for first < len(cells) && !r.Cell(&cells[first]) {
		first++
	}
	if first == len(cells) {
		return cells
	}
	dst = append(dst, cells[:first]...)
	for i := first + 1; i < len(cells); i++ {
		if !r.Cell(&cells[i]) {
			dst = append(dst, cells[i])
		}
	}
	return dst
}

// Schema returns s without the excluded families.
func (r *Rules) Schema(s row.Schema) row.Schema {
	s.Families = slices.DeleteFunc(slices.Clone(s.Families), func(f row.Family) bool { return r.Family(f.Name) })
	return s
}

// Fingerprint describes the rules in one line that does not depend on the order or repetition of
// the spec's entries. It is stored with a migration, and is "" if nothing is excluded.
func (r *Rules) Fingerprint() string {
	if r.Empty() {
		return ""
	}
	var columns []string
	for family, qualifiers := range r.columns {
		for _, q := range qualifiers {
			columns = append(columns, family+":"+q)
		}
	}
	out := "v1"
	add := func(name string, list []string) {
		if len(list) > 0 {
			out += fmt.Sprintf(" %s=%+q", name, list) // ASCII only, so no Unicode version can change it
		}
	}
	add("families", r.families)
	add("columns", sortedSet(columns))
	add("keys", sortedSet(r.keys))
	if r.before != 0 {
		out += " before=" + time.UnixMicro(r.before).UTC().Format(time.RFC3339Nano)
	}
	return out
}

package layout

import (
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/row"
)

func (k *keyMap) Cover(r row.Range) ([]row.Range, error) {
	switch {
	case r.Empty():
		return nil, nil
	case k.same:
		return []row.Range{r}, nil
	case r.IsPoint():
		if slot, err := k.Locate(r.Start); err == nil {
			return []row.Range{row.Point(slot.Row)}, nil
		}
		return nil, nil // a key without a slot is in no target row
	}
	s := span{keyMap: k, r: r}
	if !s.settle() {
		return nil, nil
	}
	p := &k.plans[s.fixed]
	if p.err != nil {
		return nil, p.err
	}
	out := make([]row.Range, 0, len(p.salts))
	for _, salt := range p.salts {
		if t, ok := s.translate(p.first, salt); ok {
			out = append(out, t)
		}
	}
	return out, nil
}

// span is a source range with the leading fields that all its keys agree on.
type span struct {
	*keyMap
	r      row.Range
	fixed  int
	values keys.Values
	prefix string // the source key up to the first free field
}

// settle finds the fixed fields and narrows the range to the keys that start with them. It reports
// false if no key of the range can have a slot.
func (s *span) settle() bool {
	for s.prefix = s.source.Lead(); ; s.fixed++ {
		s.r = s.r.Intersect(row.Prefix(s.prefix))
		if s.r.Empty() {
			return false
		}
		if s.fixed == len(s.to) {
			return s.r.Contains(s.prefix) && s.checkKept(&s.values, s.fixed) == nil
		}
		p := &s.source.Parts()[s.fixed]
		rest := strings.TrimPrefix(s.r.CommonPrefix(), s.prefix)
		n := valueLen(rest, s.width(s.fixed), p.End())
		if n < 0 {
			return s.checkKept(&s.values, s.fixed) == nil
		}
		s.values[s.fixed] = rest[:n]
		s.prefix += rest[:n] + p.After
	}
}

// width returns the width that either key gives a source field, or 0.
func (k *keyMap) width(i int) int {
	if j := k.to[i]; j >= 0 && k.target.Parts()[j].Width > 0 {
		return k.target.Parts()[j].Width
	}
	return k.source.Parts()[i].Width
}

// valueLen returns the length of the value that text starts with, or -1 if text may end within it.
func valueLen(text string, width int, terminator string) int {
	switch {
	case width > 0 && len(text) >= width:
		return width
	case width == 0 && terminator != "":
		return strings.Index(text, terminator)
	default:
		return -1
	}
}

// translate returns the target range for one value of the salt, and whether it holds any key.
func (s *span) translate(first int, salt string) (row.Range, bool) {
	block := s.targetPrefix(first, salt)
	if first == len(s.from) {
		return row.Point(block), block != ""
	}
	start, endless := s.bound(s.r.Start[len(s.prefix):], salt, false)
	if endless {
		return row.Range{}, false
	}
	t := row.Range{Start: start}
	if rest, inside := strings.CutPrefix(s.r.End, s.prefix); inside && s.r.End != "" {
		t.End, endless = s.bound(rest, salt, true)
		if !endless && t.End == "" {
			return row.Range{}, false
		}
	} else {
		t.End = row.Prefix(block).End
	}
	return t, !t.Empty()
}

// bound carries a bound of the range over to the target, field by field; rest is its text after the
// fixed fields. The slots of the keys below it lie before the result and all others from it on, except
// that a shared row with keys on both sides is kept inside the range. endless means that the result
// lies after every key.
func (s *span) bound(rest, salt string, upper bool) (key string, endless bool) {
	i := s.fixed
	for ; i < len(s.to) && s.to[i] >= 0; i++ {
		j := s.to[i]
		after := s.source.Parts()[i].After
		targetAfter := s.target.Parts()[j].After
		// One terminator starts with the other, so the lesser is the shorter, and it ends the value.
		n := valueLen(rest, s.width(i), min(after, targetAfter))
		if n < 0 && after == "" && s.width(i) == 0 {
			n = len(rest)
		}
		if n < 0 {
			return s.targetPrefix(j, salt) + rest, false
		}
		s.values[i] = rest[:n]
		rest = rest[n:]
		switch {
		case strings.HasPrefix(rest, after):
			rest = rest[len(after):]
		case rest < after:
			return s.targetPrefix(j+1, salt), false
		default:
			key = row.Prefix(s.targetPrefix(j+1, salt)).End
			return key, key == ""
		}
	}
	key = s.targetPrefix(len(s.from), salt)
	if rest != "" && (upper || i == len(s.to)) {
		key += "\x00"
	}
	return key, false
}

func (s *span) targetPrefix(parts int, salt string) string {
	var buf keyBuffer
	return string(s.appendTarget(buf[:0], &s.values, parts, salt))
}

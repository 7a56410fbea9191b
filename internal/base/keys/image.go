package keys

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Image is a set of keys that holds all the target keys of one shape.
type Image struct {
	// Target is the template that they fit.
	Target *Template
	// earlier lists the shapes that come before, if each target key is the start of its source keys. whole means that
	// it is all of one. A target key is then left out if those shapes take all of its source keys.
	earlier Shapes
	whole   bool
}

// Image returns the target keys of shape i under a template.
func (s Shapes) Image(i int, target *Template) Image {
	source := s[i]
	if target.String() == source.String() {
		return Image{Target: source, earlier: s[:i], whole: true}
	}
	narrow := *target
	narrow.parts = slices.Clone(target.parts)
	for j := range narrow.parts {
		p := &narrow.parts[j]
		if !source.HasField(p.Name) || p.Reversed || p.Width > 0 {
			continue
		}
		// No value holds the text that ends it in the source.
		if from := &source.parts[source.Index(p.Name)]; from.Width == 0 && !from.Open() &&
			strings.HasPrefix(p.After, from.End()) {
			p.spare = len(p.After) - len(from.End())
		}
	}
	image := Image{Target: &narrow}
	if narrow.starts(source) {
		image.earlier = s[:i]
	}
	return image
}

// starts reports whether t is other without some fields at its end.
func (t *Template) starts(other *Template) bool {
	same := func(a, b Part) bool { return a.String() == b.String() && a.After == b.After }
	n := len(t.parts)
	return t.lead == other.lead && n < len(other.parts) && slices.EqualFunc(t.parts, other.parts[:n], same)
}

// Has reports whether key is in m.
func (m Image) Has(key string) bool {
	takes := func(t *Template) bool { return t.Closed(key) || (m.whole && t.Fits(key)) }
	return m.Target.Fits(key) && !slices.ContainsFunc(m.earlier, takes)
}

// hasAt is [Image.Has] for the places of its target template and then of the earlier shapes.
func (m Image) hasAt(at []place) bool {
	for i, t := range m.earlier {
		if t.closedAt(at[1+i]) || (m.whole && t.fitsAt(at[1+i])) {
			return false
		}
	}
	return m.Target.fitsAt(at[0])
}

// CheckApart returns an error unless it is certain that no key is in both images.
func (m Image) CheckApart(other Image) error {
	key, err := commonKey(m, other)
	switch {
	case errors.Is(err, errNoKey):
		return nil
	case err != nil:
		return fmt.Errorf("cannot tell whether a key fits both %s and %s: %w", m.Target, other.Target, err)
	}
	return fmt.Errorf("a key like %.80q fits both %s and %s", key, m.Target, other.Target)
}

// mostPlaces bounds a search. Only fields that are hundreds of bytes wide come near it.
const mostPlaces = 50_000

var (
	errNoKey   = errors.New("no key")
	errTooWide = errors.New("their fields are too wide")
)

// commonKey returns a shortest key that is in all of images. It runs their machines side by side, over every
// byte that one of them treats in a way of its own.
func commonKey(images ...Image) (string, error) {
	var machines []*Template
	for _, m := range images {
		machines = append(append(machines, m.Target), m.earlier...)
	}
	type trial struct {
		key string
		at  []place
	}
	queue := []trial{{}}
	for _, t := range machines {
		queue[0].at = append(queue[0].at, t.start())
	}
	alphabet := alphabetOf(machines)
	seen := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		if len(seen) > mostPlaces {
			return "", errTooWide
		}
		for _, c := range alphabet {
			at := make([]place, len(machines))
			for i, t := range machines {
				at[i] = t.step(queue[0].at[i], c)
			}
			possible, found := judge(images, at)
			name := nameOf(at)
			if !possible || seen[name] {
				continue
			}
			key := queue[0].key + string([]byte{c})
			if found {
				return key, nil
			}
			seen[name] = true
			queue = append(queue, trial{key: key, at: at})
		}
	}
	return "", errNoKey
}

// judge reports whether a key that has led to these places may still come to be in all images, and whether it is.
func judge(images []Image, at []place) (possible, found bool) {
	found = true
	for _, m := range images {
		if at[0] == nowhere {
			return false, false
		}
		found = found && m.hasAt(at)
		at = at[1+len(m.earlier):]
	}
	return true, found
}

func nameOf(at []place) string {
	name := make([]byte, 0, 2*len(at))
	for _, p := range at {
		name = binary.AppendVarint(binary.AppendVarint(name, int64(p.part)), int64(p.read))
	}
	return string(name)
}

// alphabetOf returns the bytes of the templates' text, after a digit and another byte that stand for all the rest.
func alphabetOf(templates []*Template) (alphabet []byte) {
	var text []byte
	for _, t := range templates {
		text = append(text, t.lead...)
		for i := range t.parts {
			text = append(text, t.parts[i].After...)
		}
	}
	slices.Sort(text)
	text = slices.Compact(text)
	for _, digit := range []bool{false, true} {
		for i := range 256 {
			c := byte('a' + i)
			if (c >= '0' && c <= '9') == digit && !slices.Contains(text, c) {
				alphabet = append(alphabet, c)
				break
			}
		}
	}
	return append(alphabet, text...)
}

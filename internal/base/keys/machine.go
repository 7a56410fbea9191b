package keys

import "strings"

// A template is also a machine that reads a key byte by byte. That tells what a prefix can still become, and whether
// two templates have a key in common. To the machine a salt is any digits.

// place is how far a template's machine has come.
type place struct {
	// part is the one being read: -1 for the lead, and the number of parts once there is nothing left.
	part int
	// read counts its bytes and those of the text after it. A field without a width adds none of its own.
	read int
}

// nowhere is the place after a byte with which no key can fit.
var nowhere = place{part: -2}

func (t *Template) start() place {
	if t.lead == "" {
		return place{}
	}
	return place{part: -1}
}

// step returns the place after the byte c.
func (t *Template) step(at place, c byte) place {
	if at == nowhere || at.part == len(t.parts) {
		return nowhere
	}
	p := &Part{After: t.lead}
	if at.part >= 0 {
		p = &t.parts[at.part]
	}
	switch {
	case p.Open():
		return at
	case at.read < p.Width:
		if p.IsSalt() && (c < '0' || c > '9') {
			return nowhere
		}
		at.read++
	case at.part >= 0 && p.Width == 0 && at.read < len(p.End()):
		at.read = matched(p.End(), at.read, c)
	case p.After[at.read-p.Width] == c:
		at.read++
	default:
		return nowhere
	}
	if at.read == p.Width+len(p.After) {
		return place{part: at.part + 1}
	}
	return at
}

// matched returns how much of end a text ends with, if it ended with n bytes of it before c was added.
func matched(end string, n int, c byte) int {
	for kept := n; kept >= 0; kept-- {
		if end[kept] == c && strings.HasSuffix(end[:n], end[:kept]) {
			return kept + 1
		}
	}
	return 0
}

// closedAt reports whether a key fits whatever follows.
func (t *Template) closedAt(at place) bool {
	return at.part == len(t.parts)-1 && t.parts[at.part].Open()
}

// fitsAt reports whether a key fits if nothing follows.
func (t *Template) fitsAt(at place) bool { return at.part == len(t.parts) || t.closedAt(at) }

// reach returns the length of the longest prefix of key that some fitting key starts with.
func (t *Template) reach(key string) int {
	at := t.start()
	for n := 0; n < len(key) && !t.closedAt(at); n++ {
		at = t.step(at, key[n])
		if at == nowhere {
			return n
		}
	}
	return len(key)
}

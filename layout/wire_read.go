package layout

import (
	"errors"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/btmigrate/btmigrate/row"
)

var errWire = errors.New("the content is not a google.bigtable.v2.Row, or its Family")

// message reads one level of a google.bigtable.v2.Row. As protobuf requires, fields may come in any
// order, the last of a repeated scalar wins, and unknown fields are skipped.
type message struct {
	rest      []byte
	name      []byte // field 1, if it is a string
	timestamp int64  // field 1, if it is a number
	contents  []byte // the latest field 2
	bad       bool
}

// next moves to the next field 2, and reports false at the end or at malformed bytes.
func (m *message) next() bool {
	for len(m.rest) > 0 {
		// Most fields are bytes, with one byte of tag and one of length.
		if b := m.rest; len(b) >= 2 && b[1] < 0x80 && 2+int(b[1]) <= len(b) {
			switch end := 2 + int(b[1]); b[0] {
			case tagContents:
				m.contents = b[2:end]
				m.rest = b[end:]
				return true
			case tagName:
				m.name = b[2:end]
				m.rest = b[end:]
				continue
			}
		}
		tag, n := protowire.ConsumeVarint(m.rest)
		if n > 0 {
			m.rest = m.rest[n:]
			n = m.field(tag)
		}
		if n < 0 {
			m.rest = nil
			m.bad = true
			return false
		}
		m.rest = m.rest[n:]
		if tag == uint64(tagContents) {
			return true
		}
	}
	return false
}

// field reads the value after a tag and returns its length, which is negative if it is malformed.
func (m *message) field(tag uint64) (n int) {
	switch tag {
	case uint64(tagContents):
		m.contents, n = protowire.ConsumeBytes(m.rest)
	case uint64(tagName):
		m.name, n = protowire.ConsumeBytes(m.rest)
	case uint64(tagTimestamp):
		var v uint64
		v, n = protowire.ConsumeVarint(m.rest)
		m.timestamp = int64(v)
	default:
		// Groups would let the input choose the depth of recursion, and proto3 has none.
		number, kind := protowire.DecodeTag(tag)
		if !number.IsValid() || kind == protowire.StartGroupType {
			return -1
		}
		n = protowire.ConsumeFieldValue(number, kind, m.rest)
	}
	return n
}

// countCells checks everything above the cells, and counts them up to just past the limit.
func countCells(b []byte, depth int) (n int, ok bool) {
	m := message{rest: b}
	for n <= MaxPackedCells && m.next() {
		inside := 1
		if depth > 0 {
			inside, ok = countCells(m.contents, depth-1)
			if !ok {
				return 0, false
			}
		}
		n += inside
	}
	return n, !m.bad
}

// parseRow appends the cells of a row, which point into content.
func parseRow(dst []row.Cell, content []byte) ([]row.Cell, error) {
	const levelsAboveColumn = 2
	n, ok := countCells(content, levelsAboveColumn)
	if !ok {
		return nil, errWire
	}
	if err := checkCellCount(n); err != nil {
		return nil, err
	}
	names := familyNames.Get().(nameCache)
	defer familyNames.Put(names)
	out := slices.Grow(dst, n)
	for r := (message{rest: content}); r.next(); {
		first, family := len(out), message{rest: r.contents}
		for family.next() {
			out, ok = parseColumn(out, family.contents)
			if !ok {
				return nil, errWire
			}
		}
		if first == len(out) {
			continue
		}
		name := names.intern(family.name)
		for i := first; i < len(out); i++ {
			out[i].Family = name
		}
	}
	row.Sort(out[len(dst):])
	return out, nil
}

func parseColumn(out []row.Cell, b []byte) (_ []row.Cell, ok bool) {
	first, column := len(out), message{rest: b}
	for column.next() {
		cell := message{rest: column.contents}
		for cell.next() {
		}
		if cell.bad {
			return nil, false
		}
		// Clipped, so that appending to one value cannot overwrite the next.
		out = append(out, row.Cell{Timestamp: cell.timestamp, Value: slices.Clip(cell.contents)})
	}
	for i := first; i < len(out); i++ {
		out[i].Qualifier = slices.Clip(column.name)
	}
	return out, true
}

// nameCache saves allocating the same few family names for every row.
type nameCache map[string]string

var familyNames = sync.Pool{New: func() any { return nameCache{} }}

func (c nameCache) intern(b []byte) string {
	const maxNames, maxLength = 256, 64
	name, ok := c[string(b)]
	if ok {
		return name
	}
	name = string(b)
	if len(name) <= maxLength {
		if len(c) == maxNames {
			clear(c)
		}
		c[name] = name
	}
	return name
}

package layout

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/btmigrate/btmigrate/row"
)

// A value of version 2 is the version, a digest of all that follows, flags, perhaps the digest of the column's
// next value, and the content. See docs/pack-format.md.
const (
	digestSize = 8
	flagsAt    = 1 + digestSize

	flagZstd   = 1 << 0
	flagMicros = 1 << 1
	flagNext   = 1 << 2
	knownFlags = flagZstd | flagMicros | flagNext

	// frameOverhead is how many bytes of content can at worst make a long zstd frame one byte longer than they are.
	frameOverhead = 1 << 10
)

// PackedPrefix returns the start of a value of version 2 of pack. That of a column's newest value stands for all
// that the column holds, so a write can be made conditional on it.
func PackedPrefix(value []byte) []byte { return value[:min(len(value), flagsAt)] }

func digestOf(value []byte) []byte {
	sum := sha256.Sum256(value[flagsAt:])
	return sum[:digestSize]
}

// packFamily returns the value that holds sorted cells of one family. It is valid until the packer's next use.
// next is the column's next value that holds cells, or nil.
func (p *packer) packFamily(cells []row.Cell, next []byte) ([]byte, error) {
	flags, err := p.writeFamily(cells)
	if err != nil {
		return nil, err
	}
	header := [flagsAt + 1]byte{packV2}
	p.value.Reset()
	p.value.Write(header[:])
	if next != nil {
		flags |= flagNext
		p.value.Write(next[1:flagsAt])
	}
	body := p.value.Len()
	p.value.Grow(len(p.content) + len(p.content)/frameOverhead) // doubling would allocate a large value twice over
	if err := p.compress(false); err != nil {
		return nil, err
	}
	if p.value.Len()-body < len(p.content) {
		flags |= flagZstd
	} else {
		p.value.Truncate(body)
		p.value.Write(p.content)
	}
	value := p.value.Bytes()
	value[flagsAt] = flags
	copy(value[1:], digestOf(value))
	return value, checkLimit("bytes once packed", uint64(len(value)), MaxPackedBytes)
}

// keep returns the packer's latest value for good. A huge one that fills most of its buffer takes that with it.
func (p *packer) keep(value []byte) []byte {
	if len(value) <= max(maxPooled, cap(value)/2) {
		return slices.Clone(value)
	}
	p.value = bytes.Buffer{}
	return value
}

// writeFamily makes the content a google.bigtable.v2.Family without a name, in which each timestamp is the step
// from the one before. It returns the flag for the unit of those steps.
func (p *packer) writeFamily(cells []row.Cell) (flags byte, err error) {
	if err := checkCellCount(len(cells)); err != nil {
		return 0, err
	}
	if slices.ContainsFunc(cells, func(c row.Cell) bool { return c.Timestamp%millisecond != 0 }) {
		flags = flagMicros
	}
	unit := unitOf(flags)
	var last int64
	p.steps = slices.Grow(p.steps[:0], len(cells))
	defer func() { clear(p.steps) }() // they point into the caller's memory
	for _, c := range cells {
		step := protowire.EncodeZigZag((c.Timestamp - last) / unit)
		p.steps = append(p.steps, row.Cell{Qualifier: c.Qualifier, Timestamp: int64(step), Value: c.Value})
		last = c.Timestamp
	}
	size := p.writer.measure(p.steps)
	if err := checkLimit("bytes of content", uint64(size), MaxContentBytes); err != nil {
		return 0, err
	}
	p.content = p.writer.append(slices.Grow(p.content[:0], size), p.steps)
	family, _ := protowire.ConsumeBytes(p.content[1:]) // the row's only field
	p.content = append(p.content[:0], family...)
	return flags, nil
}

func unitOf(flags byte) int64 {
	if flags&flagMicros != 0 {
		return 1
	}
	return millisecond
}

// unpackFamily appends the cells of a value of version 2, which share one new buffer.
func unpackFamily(dst []row.Cell, family string, value []byte) ([]row.Cell, error) {
	content, err := familyContent(value)
	if err != nil {
		return nil, err
	}
	const levelsAboveColumn = 1
	n, ok := countCells(content, levelsAboveColumn)
	if !ok {
		return nil, errWire
	}
	if err := checkCellCount(n); err != nil {
		return nil, err
	}
	out := slices.Grow(dst, n)
	for columns := (message{rest: content}); columns.next(); {
		if out, ok = parseColumn(out, columns.contents); !ok {
			return nil, errWire
		}
	}
	unit := unitOf(value[flagsAt])
	var last int64
	for i := len(dst); i < len(out); i++ {
		last += protowire.DecodeZigZag(uint64(out[i].Timestamp)) * unit
		out[i].Family = family
		out[i].Timestamp = last
	}
	row.Sort(out[len(dst):])
	return out, nil
}

var errCutShort = errors.New("the value is cut short")

func familyContent(value []byte) ([]byte, error) {
	switch {
	case value[0] != packV2:
		return nil, fmt.Errorf("format version %d is not the version 2 of its table", value[0])
	case len(value) <= flagsAt:
		return nil, errCutShort
	case !bytes.Equal(value[1:flagsAt], digestOf(value)):
		return nil, errors.New("the value is corrupt: its digest does not match")
	}
	if err := checkLimit("packed bytes", uint64(len(value)), MaxPackedBytes); err != nil {
		return nil, err
	}
	flags := value[flagsAt]
	body := value[flagsAt+1:]
	switch {
	case flags&^knownFlags != 0:
		return nil, fmt.Errorf("the flags %#x are unknown", flags)
	case flags&flagNext != 0 && len(body) < digestSize:
		return nil, errCutShort
	case flags&flagNext != 0:
		body = body[digestSize:]
	}
	if flags&flagZstd == 0 {
		return slices.Clone(body), nil
	}
	return decompress(body, false)
}

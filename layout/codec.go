package layout

import (
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/row"
)

// The limits of the pack format. [Pack] and [Unpack] both enforce them.
const (
	// MaxPackedBytes is the longest packed value: Bigtable's limit on a cell.
	MaxPackedBytes = 100 << 20
	// MaxContentBytes is the most that a packed value may decompress to.
	MaxContentBytes = 128 << 20
	// MaxPackedCells is the most cells that a packed value may hold.
	MaxPackedCells = 1_000_000
)

var errNoCells = errors.New("no cells; an absent row has no packed value")

func checkLimit(what string, n, limit uint64) error {
	if n > limit {
		return fmt.Errorf("%d %s; the limit is %d", n, what, limit)
	}
	return nil
}

func checkCellCount(n int) error {
	if n == 0 {
		return errNoCells
	}
	return checkLimit("cells", uint64(n), MaxPackedCells)
}

// Pack appends to dst the value that version 1 of pack stores for the cells of one source row, as
// docs/pack-format.md specifies it. The cells may be in any order; labels are not stored.
func Pack(dst []byte, cells []row.Cell) ([]byte, error) {
	p := packers.Get().(*packer)
	defer p.release()
	value, err := p.pack(cells)
	if err != nil {
		return dst, fmt.Errorf("pack: %w", err)
	}
	return append(dst, value...), nil
}

// Unpack appends to dst the cells of a packed value, in the order of [row.Compare]. They share one
// new buffer, and do not point into value. A value of version 2 does not name its family, which is left
// empty; [UnpackCell] fills it in.
func Unpack(dst []row.Cell, value []byte) ([]row.Cell, error) {
	out, err := unpack(dst, value)
	if err != nil {
		return dst, fmt.Errorf("unpack: %w", err)
	}
	return out, nil
}

// pack returns the packed value, which is valid until the packer is released.
func (p *packer) pack(cells []row.Cell) ([]byte, error) {
	if err := checkCellCount(len(cells)); err != nil {
		return nil, err
	}
	cells = sorted(cells)
	size := p.writer.measure(cells)
	if err := checkLimit("bytes of content", uint64(size), MaxContentBytes); err != nil {
		return nil, err
	}
	p.content = p.writer.append(slices.Grow(p.content[:0], size), cells)
	p.value.Reset()
	p.value.WriteByte(packV1)
	if err := p.compress(true); err != nil {
		return nil, err
	}
	return p.value.Bytes(), checkLimit("bytes once packed", uint64(p.value.Len()), MaxPackedBytes)
}

// sorted returns cells in order, without changing them.
func sorted(cells []row.Cell) []row.Cell {
	if !slices.IsSortedFunc(cells, row.Compare) {
		cells = slices.Clone(cells)
		row.Sort(cells)
	}
	return cells
}

func unpack(dst []row.Cell, value []byte) ([]row.Cell, error) {
	if len(value) == 0 {
		return nil, errors.New("the value is empty")
	}
	if value[0] == packV2 {
		return unpackFamily(dst, "", value)
	}
	if value[0] != packV1 {
		return nil, fmt.Errorf("format version %d is unknown; this program reads versions 1 and 2", value[0])
	}
	if err := checkLimit("packed bytes", uint64(len(value)), MaxPackedBytes); err != nil {
		return nil, err
	}
	content, err := decompress(value[1:], true)
	if err != nil {
		return nil, err
	}
	return parseRow(dst, content)
}

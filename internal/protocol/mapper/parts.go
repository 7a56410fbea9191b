package mapper

import (
	"cmp"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// PartBytes is the size past which a row is written in parts. With the largest cell on top, a part
// stays within what one write may hold.
const PartBytes = 64 << 20

var narrowParts atomic.Int64

// PartMutations is how many mutations one write of a row may hold.
func PartMutations() int { return int(cmp.Or(narrowParts.Load(), bt.MaxMutations)) }

// NarrowParts makes this process write rows in parts of at most n mutations, until restore is called.
// It lets tests have rows that need several writes without their needing 100,000 cells.
func NarrowParts(n int) (restore func()) {
	old := narrowParts.Swap(int64(n))
	return func() { narrowParts.Store(old) }
}

// BlindPart returns how many of cells one blind write can take. An aggregate cell needs two mutations.
func BlindPart(cells []row.Cell) int {
	n, size := 0, 0
	for n < min(len(cells), PartMutations()/2) && size <= PartBytes {
		size += len(cells[n].Qualifier) + len(cells[n].Value)
		n++
	}
	return n
}

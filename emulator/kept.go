package emulator

import (
	"bytes"
	"slices"
	"sync/atomic"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// The store gives a row out whole, at about a microsecond a cell, and each aggregation and predicate needs its row.
// So a wide row that meets those is kept decoded beside the store, and follows every write to that.

// keptCells is the least width of a row that is worth keeping.
const keptCells = 64

type keptRow struct {
	row
	// lent is set while a reader may still hold the cells, which must then be copied before they change.
	lent atomic.Bool
}

// borrow returns a row, whose cells must not be changed and last until its next write. It needs the lock for writing.
func (t *table) borrow(key []byte) (row, error) {
	if kept := t.kept[string(key)]; kept != nil {
		return kept.row, nil
	}
	r, err := t.load(key)
	if err == nil && len(r.cells) >= keptCells {
		if t.kept == nil {
			t.kept = map[string]*keptRow{}
		}
		t.kept[string(key)] = &keptRow{row: row{key: bytes.Clone(key), cells: r.cells}}
	}
	return r, err
}

// cellsFor returns those cells of a row that aggregations add to. It needs the lock for writing.
func (t *table) cellsFor(key []byte, aggregations []aggregation) (row, error) {
	whole, err := t.borrow(key)
	r := row{key: key}
	for _, a := range aggregations {
		if i, found := slices.BinarySearchFunc(whole.cells, a.cell, compareCells); found {
			r.set(whole.cells[i])
		}
	}
	return r, err
}

// keepUp applies to a kept row the sets and deletes that the store has just taken.
func (t *table) keepUp(key []byte, muts []*btpb.Mutation) {
	kept := t.kept[string(key)]
	if kept == nil {
		return
	}
	if kept.lent.Swap(false) {
		kept.cells = slices.Clone(kept.cells)
	}
	for _, m := range muts {
		if set := m.GetSetCell(); set != nil {
			kept.set(t.ranked(cellOf(set)))
		} else {
			kept.cells = slices.DeleteFunc(kept.cells, func(c cell) bool { return deletes(m, c) })
		}
	}
	if len(kept.cells) < keptCells {
		delete(t.kept, string(key))
	}
}

// loadRows returns those of the given rows that exist, in key order. Their cells must not be changed.
func (t *table) loadRows(keys [][]byte) ([]row, error) {
	if len(t.kept) == 0 {
		return t.loadStored(keys)
	}
	var rows []row
	var others [][]byte
	for _, key := range keys {
		if kept := t.kept[string(key)]; kept != nil {
			kept.lent.Store(true)
			rows = append(rows, kept.row)
		} else {
			others = append(others, key)
		}
	}
	stored, err := t.loadStored(others)
	rows = append(rows, stored...)
	slices.SortFunc(rows, func(a, b row) int { return bytes.Compare(a.key, b.key) })
	return rows, err
}

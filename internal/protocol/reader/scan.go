package reader

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// targetScan turns one scan of the target into entries. Cells that are in no slot, such as the marker,
// belong to no source row and are passed over.
type targetScan struct {
	*reading
	scanner *bt.Scanner
	ranges  []row.Range // source keys outside them are dropped

	rowMeta meta.Row
	slots   []storedSlot // of the current target row
	next    int
	entry   Entry
	decoded []row.Cell
}

type storedSlot struct {
	key   string
	cells []row.Cell
}

// Scan reads ranges of the target's own keys and returns an entry for every slot in them, in
// the target's order. It is for visiting the whole target under a layout that has no source order.
func (rd *Reader) Scan(ctx context.Context, ranges []row.Range, opts bt.ReadOptions) Rows {
	read := bt.Read{Ranges: ranges, ReadOptions: opts}
	return &targetScan{reading: &reading{Query: Query{Read: read}, reader: rd}, scanner: rd.tables.Target.Scan(ctx,
		read), ranges: []row.Range{{}}}
}

func (t *targetScan) Buffered() bool { return t.next < len(t.slots) || t.scanner.Buffered() }
func (t *targetScan) Close()         { t.scanner.Close() }

func (t *targetScan) Next() (*Entry, error) {
	for {
		for t.next < len(t.slots) {
			s := &t.slots[t.next]
			t.next++
			if err := t.fill(&t.entry, t.decoded[:0], s.key, s.cells, &t.rowMeta); err != nil {
				return nil, err
			}
			if n := len(t.entry.Cells); n > cap(t.decoded) && !t.reader.mapper.Layout.Native() {
				t.decoded = make([]row.Cell, 0, 2*n)
			}
			// A row that the filter has emptied is as good as a heartbeat.
			t.entry.Passed = t.entry.absent()
			if !t.entry.Passed || t.Heartbeats {
				return &t.entry, nil
			}
		}
		found, err := t.scanner.Next()
		if err == nil && t.milestones && !t.reader.hasRow(found.Key) {
			t.entry = Entry{Row: row.Row{Key: found.Key}, milestone: true}
			return &t.entry, nil
		}
		if err == nil {
			err = t.load(found)
		}
		if err != nil {
			return nil, err
		}
	}
}

// load lists the slots of a target row that hold cells or have an intent.
func (t *targetScan) load(found row.Row) (err error) {
	t.slots = t.slots[:0]
	t.next = 0
	if !t.reader.hasRow(found.Key) {
		return nil
	}
	var data []row.Cell
	if t.rowMeta, data, err = meta.Split(found.Cells); err != nil {
		return err
	}
	if len(found.Cells) == 0 { // a heartbeat
		key, err := t.reader.mapper.Layout.Source(layout.Slot{Row: found.Key})
		if err == nil && row.Covers(t.ranges, key) {
			t.slots = append(t.slots, storedSlot{key: key})
		}
		return nil //nolint:nilerr // a heartbeat need not be a row's key
	}
	shared := t.reader.mapper.At(layout.Slot{Row: found.Key}).Layout.Shared()
	if shared && len(data) > 0 && data[0].Family != data[len(data)-1].Family {
		slices.SortStableFunc(data, func(a, b row.Cell) int { return bytes.Compare(a.Qualifier, b.Qualifier) })
	}
	for len(data) > 0 {
		slot, n := layout.Slot{Row: found.Key}, len(data)
		if shared {
			slot.Column = string(data[0].Qualifier)
			for n = 1; n < len(data) && string(data[n].Qualifier) == slot.Column; {
				n++
			}
		}
		if key, err := t.reader.mapper.Layout.Source(slot); err == nil && row.Covers(t.ranges, key) {
			t.slots = append(t.slots, storedSlot{key: key, cells: data[:n:n]})
		} else if errors.Is(err, layout.ErrPanic) {
			return bt.Refusal(err)
		}
		data = data[n:]
	}
	for _, in := range t.rowMeta.Intents {
		if row.Covers(t.ranges, in.Key) && !slices.ContainsFunc(t.slots, func(s storedSlot) bool { return s.key == in.Key }) {
			t.slots = append(t.slots, storedSlot{key: in.Key})
		}
	}
	if len(t.slots) > 1 {
		sortBy(t.slots, func(s storedSlot) string { return s.key })
		if t.Reversed {
			slices.Reverse(t.slots)
		}
	}
	return nil
}

func sortBy[T any](items []T, key func(T) string) {
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(key(a), key(b)) })
}

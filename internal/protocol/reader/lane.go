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

// lane turns one scan of the target into entries. Cells that are in no slot, such as the marker,
// belong to no source row and are passed over.
type lane struct {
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
func (m *Reader) Scan(ctx context.Context, ranges []row.Range, opts bt.ReadOptions) Rows {
	read := bt.Read{Ranges: ranges, ReadOptions: opts}
	return &lane{reading: &reading{Query: Query{Read: read}, m: m}, scanner: m.tables.Target.Scan(ctx, read), ranges: []row.Range{{}}}
}

func (l *lane) Buffered() bool { return l.next < len(l.slots) || l.scanner.Buffered() }
func (l *lane) Close()         { l.scanner.Close() }

func (l *lane) Next() (*Entry, error) {
	for {
		for l.next < len(l.slots) {
			s := &l.slots[l.next]
			l.next++
			if err := l.fill(&l.entry, l.decoded[:0], s.key, s.cells, &l.rowMeta); err != nil {
				return nil, err
			}
			if n := len(l.entry.Cells); n > cap(l.decoded) && !l.m.mapper.Layout.Native() {
				l.decoded = make([]row.Cell, 0, 2*n)
			}
			// A row that the filter has emptied is as good as a heartbeat.
			l.entry.Passed = l.entry.absent()
			if !l.entry.Passed || l.Heartbeats {
				return &l.entry, nil
			}
		}
		found, err := l.scanner.Next()
		if err == nil {
			err = l.load(found)
		}
		if err != nil {
			return nil, err
		}
	}
}

// load lists the slots of a target row that hold cells or have an intent.
func (l *lane) load(found row.Row) (err error) {
	var data []row.Cell
	if l.rowMeta, data, err = meta.Split(found.Cells); err != nil {
		return err
	}
	l.slots = l.slots[:0]
	l.next = 0
	if len(found.Cells) == 0 { // a heartbeat
		key, err := l.m.mapper.Layout.Source(layout.Slot{Row: found.Key})
		if err == nil && row.Covers(l.ranges, key) {
			l.slots = append(l.slots, storedSlot{key: key})
		}
		return nil //nolint:nilerr // a heartbeat need not be a row's key
	}
	shared := l.m.mapper.Layout.Shared()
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
		if key, err := l.m.mapper.Layout.Source(slot); err == nil && row.Covers(l.ranges, key) {
			l.slots = append(l.slots, storedSlot{key: key, cells: data[:n:n]})
		} else if errors.Is(err, layout.ErrPanic) {
			return bt.Refusal(err)
		}
		data = data[n:]
	}
	for _, in := range l.rowMeta.Intents {
		if row.Covers(l.ranges, in.Key) && !slices.ContainsFunc(l.slots, func(s storedSlot) bool { return s.key == in.Key }) {
			l.slots = append(l.slots, storedSlot{key: in.Key})
		}
	}
	if len(l.slots) > 1 {
		sortBy(l.slots, func(s storedSlot) string { return s.key })
		if l.Reversed {
			slices.Reverse(l.slots)
		}
	}
	return nil
}

func sortBy[T any](items []T, key func(T) string) {
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(key(a), key(b)) })
}

package reader

import (
	"context"
	"errors"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Lookup returns an entry for each of keys, in their order, with one request to the target. It
// ignores q's ranges. A key that the layout has no place for gets an empty entry. The caller may
// keep the entries.
func (rd *Reader) Lookup(ctx context.Context, keys []string, q Query) ([]Entry, error) {
	entries, _, err := rd.LookupTokens(ctx, keys, q)
	return entries, err
}

// LookupTokens is [Reader.Lookup] that also returns the token of each key's target row.
func (rd *Reader) LookupTokens(ctx context.Context, keys []string, q Query) ([]Entry, []string, error) {
	if rd.parts != nil {
		return rd.lookUpParts(ctx, keys, q)
	}
	r, err := rd.prepare(q)
	if err != nil {
		return nil, nil, err
	}
	return r.lookup(ctx, keys)
}

func (r *reading) lookup(ctx context.Context, keys []string) (entries []Entry, tokens []string, err error) {
	rd := r.reader
	entries = make([]Entry, len(keys))
	tokens = make([]string, len(keys))
	slots := make([]layout.Slot, len(keys))
	order := make([]int, 0, len(keys))
	ranges := make([]row.Range, 0, len(keys))
	for i, key := range keys {
		entries[i].Key = key
		slots[i], err = rd.mapper.Layout.Locate(key)
		if err == nil {
			order = append(order, i)
			ranges = append(ranges, row.Point(slots[i].Row))
		} else if errors.Is(err, layout.ErrPanic) {
			return nil, nil, bt.Refusal(err)
		}
	}
	if len(ranges) == 0 {
		return entries, tokens, r.checkUnsent()
	}
	sortBy(order, func(i int) string { return slots[i].Row })
	read := bt.Read{Ranges: row.Merge(ranges), Filter: r.remote, Stats: r.Stats, ReadOptions: r.ReadOptions}
	read.Keep = true
	read.Page = 0
	if read.Filter == nil {
		read.Filter = rd.mapper.SlotsFilter(slots, r.families)
	}
	err = r.target().Each(ctx, read, func(found row.Row) error {
		if len(keys) > 1 {
			found.Cells = slices.Clone(found.Cells)
		}
		rowMeta, data, err := meta.Split(found.Cells)
		for ; err == nil && len(order) > 0 && slots[order[0]].Row <= found.Key; order = order[1:] {
			if i := order[0]; slots[i].Row == found.Key {
				tokens[i] = rowMeta.Token
				err = r.fill(&entries[i], nil, keys[i], rd.mapper.SlotCells(data, slots[i]), &rowMeta)
			}
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return entries, tokens, nil
}

package reader

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/row"
)

// In a table with several shapes of key, each part of the layout is read on its own, so that one which stores cells
// unchanged still has Bigtable run the filter. Their ranges of the target may overlap: a part passes over the rows
// of the others. A part that keeps its keys says so as it goes, or the first row of a scan could wait until all of
// another part had been passed over.

// readParts is [Reader.Read] for such a table.
func (rd *Reader) readParts(ctx context.Context, q Query) (Rows, error) {
	ranges := make([][]row.Range, len(rd.parts))
	concerned := 0
	for i := range rd.parts {
		ranges[i] = slices.DeleteFunc(slices.Clone(q.Ranges), func(r row.Range) bool { return !rd.concerns(i, r) })
		concerned += min(len(ranges[i]), 1)
	}
	var streams []Rows
	for i, part := range rd.parts {
		if len(ranges[i]) == 0 {
			continue
		}
		own := q
		own.Ranges = ranges[i]
		own.milestones = concerned > 1 && part.mapper.Layout.Identity()
		rows, err := part.Read(ctx, own)
		if err != nil {
			for _, open := range streams {
				open.Close()
			}
			return nil, err
		}
		streams = append(streams, rows)
	}
	if len(streams) == 0 {
		return Slice(nil), q.checkUnsent()
	}
	return merge(streams, q.Reversed), nil
}

// concerns reports whether a range may hold keys of a part.
func (rd *Reader) concerns(part int, r row.Range) bool {
	if r.IsPoint() {
		return rd.mapper.Layout.PartOf(r.Start) == part
	}
	cover, err := rd.parts[part].mapper.Layout.Cover(r)
	return err != nil || len(cover) > 0
}

// lookUpParts is [Reader.LookupTokens] for such a table, with a request for each part that has any of the keys.
func (rd *Reader) lookUpParts(ctx context.Context, keys []string, q Query) ([]Entry, []string, error) {
	indexes := make([][]int, len(rd.parts))
	for i, key := range keys {
		part := max(0, rd.mapper.Layout.PartOf(key)) // any can say that a key of no shape has no place
		indexes[part] = append(indexes[part], i)
	}
	entries := make([]Entry, len(keys))
	tokens := make([]string, len(keys))
	for part, at := range indexes {
		if len(at) == 0 {
			continue
		}
		own := make([]string, len(at))
		for j, i := range at {
			own[j] = keys[i]
		}
		found, theirs, err := rd.parts[part].LookupTokens(ctx, own, q)
		if err != nil {
			return nil, nil, err
		}
		for j, i := range at {
			entries[i] = found[j]
			tokens[i] = theirs[j]
		}
	}
	return entries, tokens, nil
}

// hasRow reports whether a target row is one that rd reads.
func (rd *Reader) hasRow(targetRow string) bool {
	return rd.table == nil || rd.table.Layout.PartOfRow(targetRow) == rd.part
}

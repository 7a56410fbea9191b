// Package reader reads the target in the source's terms: by source key, decoded, and in source order.
package reader

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Reader reads one target. It is safe for concurrent use.
type Reader struct {
	cfg    config.Config
	tables *tables.Tables
	mapper *mapper.Mapper
	// With several shapes of key there is a reader for each of parts, which knows the table's mapper and its own place.
	parts []*Reader
	table *mapper.Mapper
	part  int
}

// New returns the reader of a migration's target.
func New(t *tables.Tables, m *mapper.Mapper) *Reader {
	rd := &Reader{cfg: t.Config, tables: t, mapper: m}
	for i, part := range m.Parts() {
		rd.parts = append(rd.parts, &Reader{cfg: t.Config, tables: t, mapper: part, table: m, part: i})
	}
	return rd
}

// LookupBatch is how many keys one request looks up.
const LookupBatch = 100

// Query is a read of the target in the source's terms: its ranges and its filter are the
// application's.
type Query struct {
	bt.Read
	// Homes asks for [Entry.Home] even when there is a filter.
	Homes bool
	// Finished says that the meta family may be gone, so that no filter may name it.
	Finished bool
	// Via, if set, is the target through a caller's app profile.
	Via *bt.Table

	// milestones asks for one at each row of another part. It needs a layout that keeps keys.
	milestones bool
}

// reading is a query made ready: the filter that Bigtable runs, and the one that runs here.
type reading struct {
	Query
	reader *Reader
	remote *pb.RowFilter
	local  *eval.Filter
	// families lists those of the target that the local filter needs.
	families []string
}

func (r *reading) target() *bt.Table { return cmp.Or(r.Via, r.reader.tables.Target) }

func (rd *Reader) prepare(q Query) (r *reading, err error) {
	shape := rd.mapper.Shape()
	r = &reading{Query: q, reader: rd, families: shape.Families()}
	if q.Filter == nil {
		return r, nil
	}
	_, usesKey := eval.Shape(q.Filter)
	if !rd.mapper.Layout.Native() || (usesKey && !rd.mapper.Layout.Identity()) ||
		!rd.mapper.Nests(q.Filter, 2, shape.Data) || (shape.Misordered && eval.UsesOrder(q.Filter).Cells) {
		if r.local, err = rd.mapper.Compile(q.Filter); err != nil {
			return r, err
		}
		r.families = shape.FamiliesRead(q.Filter)
		return r, nil
	}
	// The meta family is kept out of the caller's filter, so that its limits count only data.
	switch data := bt.Chain(shape.Data, q.Filter); {
	case q.Finished:
		r.remote = data
	case q.Homes:
		r.remote = bt.Interleave(data, meta.OldestIntent, meta.AnySeal)
	default:
		r.remote = bt.Interleave(data, meta.OldestIntent)
	}
	return r, nil
}

// fill makes e the entry for key, whose slot holds stored, decoding into dst.
func (r *reading) fill(e *Entry, dst []row.Cell, key string, stored []row.Cell, rowMeta *meta.Row) (err error) {
	*e = Entry{Row: row.Row{Key: key}, Home: rowMeta.Home(key)}
	if in, ok := rowMeta.IntentFor(key); ok {
		e.Dirty = true
		e.Expired = in.Expired(&r.reader.cfg)
	}
	m := r.reader.mapper.Of(key)
	e.Cells, e.Err = m.Decode(dst, key, stored)
	e.Cells = m.Live(e.Cells)
	if r.local != nil && len(e.Cells) > 0 {
		e.Cells, err = r.local.Apply(e.Row)
	}
	return err
}

// Read returns the rows of q that the target has cells or an intent for, in source order.
func (rd *Reader) Read(ctx context.Context, q Query) (Rows, error) {
	if rd.parts != nil && len(q.Ranges) > 0 {
		return rd.readParts(ctx, q)
	}
	r, err := rd.prepare(q)
	if err != nil || len(q.Ranges) == 0 {
		return Slice(nil), err
	}
	if len(q.Ranges) > 1 || !q.Ranges[0].IsPoint() {
		// If one cover holds all the ranges, each of its parts is one request.
		hull := row.Range{Start: q.Ranges[0].Start, End: q.Ranges[len(q.Ranges)-1].End}
		covers, err := rd.mapper.Layout.Cover(hull)
		if err == nil && (len(covers) <= 1 || slices.ContainsFunc(q.Ranges, func(r row.Range) bool { return !r.IsPoint() })) {
			if rows, err := r.scanCovers(ctx, covers, q.Ranges); err == nil {
				return rows, nil
			}
		}
		if err := rd.mapper.Servable(q.Ranges); err != nil {
			return nil, err
		}
	}
	return r.piecewise(ctx), nil
}

// scanCovers reads the parts of covers that hold the rows of ranges, and merges them.
func (r *reading) scanCovers(ctx context.Context, covers, ranges []row.Range) (Rows, error) {
	needed, filter := covers, r.remote
	if len(ranges) > 1 {
		var slots []layout.Slot
		needed = nil
		for _, keys := range ranges {
			if keys.IsPoint() {
				if slot, err := r.reader.mapper.Layout.Locate(keys.Start); err == nil {
					needed = append(needed, row.Point(slot.Row))
					slots = append(slots, slot)
				} else if errors.Is(err, layout.ErrPanic) {
					return nil, bt.Refusal(err)
				}
				continue
			}
			cover, err := r.reader.mapper.Layout.Cover(keys)
			if err != nil {
				return nil, err
			}
			needed = append(needed, cover...)
		}
		needed = row.Merge(needed)
		if filter == nil && len(slots) == len(ranges) {
			filter = r.reader.mapper.SlotsFilter(slots, r.families) // a list of keys need not fetch their neighbours
		}
	}
	if filter == nil {
		filter = r.reader.mapper.Shape().FamiliesFilter(r.families)
	}
	var streams []Rows
	for _, bounds := range covers {
		parts := []row.Range{bounds}
		if len(ranges) > 1 {
			parts = row.Clip(needed, bounds)
		}
		if len(parts) > 0 {
			read := bt.Read{Ranges: parts, Filter: filter, Reversed: r.Reversed, Stats: r.Stats, ReadOptions: r.ReadOptions}
			read.Heartbeats = r.Heartbeats && !r.reader.mapper.Layout.Shared() // a shared row's key is no source key
			streams = append(streams, &targetScan{reading: r, scanner: r.target().Scan(ctx, read), ranges: ranges})
		}
	}
	if len(streams) == 0 {
		return Slice(nil), r.checkUnsent()
	}
	return merge(streams, r.Reversed), nil
}

// checkUnsent validates the filter of a read that needs no request, as Bigtable would have.
func (q *Query) checkUnsent() error {
	_, err := eval.Compile(q.Filter)
	return err
}

// piecewise reads one range, or one batch of keys, after another.
func (r *reading) piecewise(ctx context.Context) Rows {
	rest := r.Ranges
	if r.Reversed {
		rest = slices.Clone(rest)
		slices.Reverse(rest)
	}
	return Chain(func() (Rows, error) {
		if len(rest) == 0 {
			return nil, io.EOF
		}
		var keys []string
		for len(rest) > 0 && rest[0].IsPoint() && len(keys) < LookupBatch {
			keys = append(keys, rest[0].Start)
			rest = rest[1:]
		}
		if len(keys) > 0 {
			found, _, err := r.lookup(ctx, keys)
			return Slice(slices.DeleteFunc(found, func(e Entry) bool { return e.absent() })), err
		}
		one := rest[:1]
		rest = rest[1:]
		covers, err := r.reader.mapper.Layout.Cover(one[0])
		if err != nil {
			return nil, bt.Refusal(err)
		}
		return r.scanCovers(ctx, covers, one)
	})
}

func (e *Entry) absent() bool { return len(e.Cells) == 0 && !e.Dirty && e.Err == nil }

package mirror

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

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
}

// reading is a query made ready: the filter that Bigtable runs, and the one that runs here.
type reading struct {
	Query
	m      *Mirror
	remote *pb.RowFilter
	local  *eval.Filter
}

func (r *reading) target() *bt.Table { return cmp.Or(r.Via, r.m.Target) }

// Nests reports whether f stays within the service's limits when it is put depth levels down in a
// filter, beside others.
func Nests(f *pb.RowFilter, depth int, beside *pb.RowFilter) bool {
	own, _ := eval.Shape(f)
	return own+depth < bt.MaxFilterDepth && proto.Size(f)+proto.Size(beside)+256 <= bt.MaxFilterSize
}

func (m *Mirror) prepare(q Query) (r *reading, err error) {
	r = &reading{Query: q, m: m}
	if q.Filter == nil {
		return r, nil
	}
	_, usesKey := eval.Shape(q.Filter)
	shape := m.Shape()
	if !m.Layout.Native() || (usesKey && !m.Layout.Identity()) || !Nests(q.Filter, 2, shape.data) ||
		(shape.misordered && eval.UsesOrder(q.Filter).Cells) {
		r.local, err = m.Compile(q.Filter)
		return r, err
	}
	// The meta family is kept out of the caller's filter, so that its limits count only data.
	switch data := bt.Chain(shape.data, q.Filter); {
	case q.Finished:
		r.remote = data
	case q.Homes:
		r.remote = bt.Interleave(data, oldestIntent, anySeal)
	default:
		r.remote = bt.Interleave(data, oldestIntent)
	}
	return r, nil
}

// fill makes e the entry for key, whose slot holds stored, decoding into dst.
func (r *reading) fill(e *Entry, dst []row.Cell, key string, stored []row.Cell, meta *Meta) (err error) {
	*e = Entry{Row: row.Row{Key: key}, Home: meta.Home(key)}
	if in, ok := meta.intentFor(key); ok {
		e.Dirty, e.Expired = true, r.m.Expired(in)
	}
	e.Cells, e.Err = r.m.decode(dst, key, stored)
	e.Cells = r.m.live(e.Cells)
	if r.local != nil && len(e.Cells) > 0 {
		e.Cells, err = r.local.Apply(e.Row)
	}
	return err
}

// Servable returns an error unless the target can be read over ranges in source order.
func (m *Mirror) Servable(ranges []row.Range) error {
	if m.Layout.Identity() {
		return nil
	}
	for _, r := range ranges {
		if !r.IsPoint() {
			if _, err := m.Layout.Cover(r); err != nil {
				return Refusal(err)
			}
		}
	}
	return nil
}

// ReadTarget returns the rows of q that the target has cells or an intent for, in source order.
func (m *Mirror) ReadTarget(ctx context.Context, q Query) (Rows, error) {
	r, err := m.prepare(q)
	if err != nil || len(q.Ranges) == 0 {
		return Slice(nil), err
	}
	if len(q.Ranges) > 1 || !q.Ranges[0].IsPoint() {
		// If one set of ordered lanes covers all the ranges, each lane is one request.
		hull := row.Range{Start: q.Ranges[0].Start, End: q.Ranges[len(q.Ranges)-1].End}
		lanes, err := m.Layout.Cover(hull)
		if err == nil && (len(lanes) <= 1 || slices.ContainsFunc(q.Ranges, func(r row.Range) bool { return !r.IsPoint() })) {
			if rows, err := r.openLanes(ctx, lanes, q.Ranges); err == nil {
				return rows, nil
			}
		}
		if err := m.Servable(q.Ranges); err != nil {
			return nil, err
		}
	}
	return r.piecewise(ctx), nil
}

// openLanes reads the parts of lanes that hold the rows of ranges, and merges them.
func (r *reading) openLanes(ctx context.Context, lanes, ranges []row.Range) (Rows, error) {
	needed, filter := lanes, r.remote
	if len(ranges) > 1 {
		var slots []layout.Slot
		needed = nil
		for _, keys := range ranges {
			if keys.IsPoint() {
				if slot, err := r.m.Layout.Locate(keys.Start); err == nil {
					needed, slots = append(needed, row.Point(slot.Row)), append(slots, slot)
				} else if errors.Is(err, layout.ErrPanic) {
					return nil, Refusal(err)
				}
				continue
			}
			cover, err := r.m.Layout.Cover(keys)
			if err != nil {
				return nil, err
			}
			needed = append(needed, cover...)
		}
		if needed = row.Merge(needed); filter == nil && len(slots) == len(ranges) {
			filter = r.m.slotsFilter(slots) // a list of keys need not fetch their neighbours
		}
	}
	var streams []Rows
	for _, bounds := range lanes {
		parts := []row.Range{bounds}
		if len(ranges) > 1 {
			parts = row.Clip(needed, bounds)
		}
		if len(parts) > 0 {
			read := bt.Read{Ranges: parts, Filter: filter, Reversed: r.Reversed, Stats: r.Stats, ReadOptions: r.ReadOptions}
			read.Heartbeats = r.Heartbeats && !r.m.Layout.Shared() // a shared row's key is no source key
			streams = append(streams, &lane{reading: r, scanner: r.target().Scan(ctx, read), ranges: ranges})
		}
	}
	if len(streams) == 0 {
		return Slice(nil), r.checkUnsent()
	}
	return merge(streams, r.Reversed), nil
}

// checkUnsent validates the filter of a read that needs no request, as Bigtable would have.
func (r *reading) checkUnsent() error {
	_, err := eval.Compile(r.Filter)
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
			keys, rest = append(keys, rest[0].Start), rest[1:]
		}
		if len(keys) > 0 {
			found, _, err := r.lookup(ctx, keys)
			return Slice(slices.DeleteFunc(found, func(e Entry) bool { return e.absent() })), err
		}
		one := rest[:1]
		rest = rest[1:]
		lanes, err := r.m.Layout.Cover(one[0])
		if err != nil {
			return nil, Refusal(err)
		}
		return r.openLanes(ctx, lanes, one)
	})
}

func (e *Entry) absent() bool { return len(e.Cells) == 0 && !e.Dirty && e.Err == nil }

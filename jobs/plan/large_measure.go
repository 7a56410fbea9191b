package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/row"
)

const (
	// leastRowCost is what a row counts for against the bounds on reading, so that they bound rows too.
	leastRowCost = 256
	// mostPassed is how many rows of no interest a scan passes over before it gives up.
	mostPassed = 100
)

// search measures the entities at some places of the source.
type search struct {
	scale
	limits
	met  map[string]*measured // by target row
	read int                  // of the source, in all
}

// measured is an entity as far as it has been read.
type measured struct {
	Entity
	read int // of the source
	// from is the place that it is measured from. No other adds to it, as that would count rows twice.
	from    *place
	refusal error
}

func newSearch(m *protocol.Migration, names []string, l limits) *search {
	return &search{scale: newScale(m, names), limits: l, met: map[string]*measured{}}
}

// lookAt measures the entities on either side of a place, which may be one and the same.
func (s *search) lookAt(ctx context.Context, p place) error {
	return cmp.Or(
		s.measure(ctx, &p, bt.Read{Ranges: p.before, Reversed: true}),
		s.measure(ctx, &p, bt.Read{Ranges: p.after}),
	)
}

// measure reads the first entity that a scan meets, up to its end or to a bound.
func (s *search) measure(ctx context.Context, from *place, read bt.Read) error {
	if s.read >= s.readAll {
		return nil
	}
	read.ReadOptions = s.tables.Patient()
	read.Page = 1
	var e *measured
	passed := 0
	err := s.tables.Source.Each(ctx, read, func(r row.Row) error {
		cost := max(r.Size(), leastRowCost)
		s.read += cost
		targetRow, wanted := s.targetRow(r.Key)
		if !wanted {
			passed++
			return stopIf(passed == mostPassed || s.read >= s.readAll)
		}
		if e == nil {
			e = s.entity(targetRow, r.Key, from)
		}
		if e.TargetRow != targetRow || e.from != from {
			return errEnough
		}
		e.read += cost
		s.add(e, r)
		if !s.mapper.Layout.Of(r.Key).Shared() {
			return errEnough
		}
		e.Partial = e.Partial || e.Bytes > s.row || e.read >= s.readEach || s.read >= s.readAll
		return stopIf(e.Partial)
	})
	if err != nil && !errors.Is(err, errEnough) {
		return fmt.Errorf("measure the large rows of %s: %w", s.tables.Source.Name, err)
	}
	return nil
}

func stopIf(enough bool) error {
	if enough {
		return errEnough
	}
	return nil
}

// targetRow returns where a source row goes, if it is one of those asked about.
func (s *search) targetRow(key string) (targetRow string, wanted bool) {
	tenant, fits := s.mapper.Tenants.Of(key)
	_, named := slices.BinarySearch(s.names, tenant)
	if !fits || s.mapper.Rules.Key(key) || (len(s.names) > 0 && !named) {
		return "", false
	}
	slot, err := s.mapper.Layout.Locate(key)
	return slot.Row, err == nil
}

func (s *search) entity(targetRow, key string, from *place) *measured {
	if s.met[targetRow] == nil {
		s.met[targetRow] = &measured{Entity: Entity{Key: key, TargetRow: targetRow, Bytes: len(targetRow)}, from: from}
	}
	return s.met[targetRow]
}

func (s *search) add(e *measured, r row.Row) {
	stored, err := s.store(r)
	if err != nil {
		e.Key = r.Key
		e.refusal = err
		return
	}
	e.Bytes += stored.Size() - len(stored.Key)
	for _, c := range stored.Cells {
		if len(c.Value) > e.LargestCell && e.refusal == nil {
			e.Key = r.Key
			e.LargestCell = len(c.Value)
		}
	}
}

package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// An entity is what goes into one target row: the source rows that share it, or under copy a single
// row. Bigtable splits a table by size, so a large entity tends to hold a split point, or to end at one.
// Only the entities on either side of some split points are measured.

// limits bound an entity, and the search for large ones. All are in bytes.
type limits struct {
	row, cell int
	// readEach and readAll bound what is read of one entity, and of the whole source.
	readEach, readAll int
}

var serviceLimits = limits{row: 256 << 20, cell: layout.MaxPackedBytes, readEach: 512 << 20, readAll: 2 << 30}

// searchedPlaces is how many split points are looked at.
const searchedPlaces = 32

// Entity is a target row that is at least halfway to a limit of Bigtable's, or may be.
type Entity struct {
	// Key is one of its source rows, and TargetRow the row that they go to.
	Key, TargetRow string
	// Bytes and LargestCell are as the layout encodes them.
	Bytes, LargestCell int
	// Partial means that it was not read to its end, so that it may be larger.
	Partial bool
	// Problem says in words what is near which limit.
	Problem string
}

// String names the entity and its problem.
func (e Entity) String() string {
	if e.TargetRow == e.Key {
		return fmt.Sprintf("row %q %s", e.Key, e.Problem)
	}
	return fmt.Sprintf("the target row %q, which holds %q, %s", e.TargetRow, e.Key, e.Problem)
}

// FindLarge returns the large entities that a bounded search of the source meets, largest first. It
// needs no other table, and writes nothing. After an error it returns those found so far.
func FindLarge(ctx context.Context, cfg config.Config) ([]Entity, error) {
	return findLarge(ctx, cfg, serviceLimits)
}

func findLarge(ctx context.Context, cfg config.Config, l limits) (_ []Entity, err error) {
	m, err := open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.Close(ctx)) }()
	samples, err := describe(ctx, m)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", m.Tables.Source.Name, err)
	}
	return newSearch(m, nil, l).run(ctx, samples, []row.Range{{}})
}

// place is a point at which to look. It has the keys on either side, of which there may be none.
type place struct {
	before, after []row.Range
	// stored is the size of the tablets that end at it, or elsewhere in its entity.
	stored int64
}

// places returns the split points within ranges and the ends of those ranges, the most promising first.
func (s *search) places(samples []bt.Sample, ranges []row.Range) []place {
	var splits, ends []place
	for _, r := range ranges {
		ends = append(ends, place{after: []row.Range{r}}, place{before: []row.Range{r}})
	}
	var offset int64
	var lastRow string
	for _, sample := range samples {
		stored := max(0, sample.Offset-offset)
		offset = sample.Offset
		i := slices.IndexFunc(ranges, func(r row.Range) bool { return r.Contains(sample.Key) })
		if i < 0 || sample.Key == "" {
			continue
		}
		slot, err := s.mapper.Layout.Locate(sample.Key)
		if err == nil && slot.Row == lastRow {
			splits[len(splits)-1].stored += stored
			continue
		}
		lastRow = slot.Row
		splits = append(splits, place{
			before: row.Clip(ranges[i:i+1], row.Range{End: sample.Key}),
			after:  row.Clip(ranges[i:i+1], row.Range{Start: sample.Key}),
			stored: stored,
		})
	}
	slices.SortStableFunc(splits, func(a, b place) int { return cmp.Compare(b.stored, a.stored) })
	return append(splits[:min(len(splits), searchedPlaces)], tables.Spread(ends, searchedPlaces)...)
}

func (s *search) run(ctx context.Context, samples []bt.Sample, ranges []row.Range) (large []Entity, err error) {
	for _, p := range s.places(samples, ranges) {
		failure := s.lookAt(ctx, p)
		err = cmp.Or(err, failure)
		if failure != nil && !bt.RowFault(failure) {
			break
		}
	}
	for _, e := range s.met {
		e.Problem = s.problem(e)
		if e.Problem != "" {
			large = append(large, e.Entity)
		}
	}
	slices.SortFunc(large, func(a, b Entity) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Key, b.Key))
	})
	return large, err
}

// problem returns "" for an entity that is far from every limit.
func (l limits) problem(e *measured) string {
	takes := "takes " + binary(e.Bytes)
	if e.Partial {
		takes = "takes at least " + binary(e.Bytes)
	}
	switch {
	case e.refusal != nil:
		return fmt.Sprintf("cannot be stored: %v", e.refusal)
	case 2*e.Bytes >= l.row:
		return fmt.Sprintf("%s, and a row's limit is %s", takes, binary(l.row))
	case 2*e.LargestCell >= l.cell:
		return fmt.Sprintf("has a cell of %s, and a cell's limit is %s", binary(e.LargestCell), binary(l.cell))
	case e.read >= l.readEach && e.Partial:
		return fmt.Sprintf("is too long to measure whole: it %s, and a row's limit is %s", takes, binary(l.row))
	}
	return ""
}

func binary(bytes int) string { return humanize.IBytes(uint64(max(0, bytes))) }

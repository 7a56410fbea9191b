package verify

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/row"
)

// lookUp scans the source and looks each row up in the target. It cannot see extra rows.
func (w *walker) lookUp(ctx context.Context) error {
	var (
		held []reader.Entry
		last string
	)
	flush := func() error {
		err := w.visitAll(ctx, held)
		held = held[:0]
		if err != nil {
			return err
		}
		return w.pass(ctx, last)
	}
	err := reader.Each(w.job.ScanSource(ctx, w.piece.Ranges, sampleFilter(w.pairing.sample)), func(e *reader.Entry) error {
		if tenant, fits := w.job.Mapper.Tenants.Of(e.Key); !fits || w.filter.Cares(tenant) {
			held = append(held, reader.Entry{Row: e.Clone(), Err: e.Err})
		}
		last = e.Key
		if w.piece.Read(e.Size()) {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

func (w *walker) visitAll(ctx context.Context, sources []reader.Entry) error {
	query := reader.Query{Read: bt.Read{ReadOptions: w.job.Tables.Patient()}}
	targets, err := w.job.Reader.Lookup(ctx, keysOf(sources), query)
	if err != nil && !job.RowFault(err) {
		return fmt.Errorf("read %s: %w", w.job.Tables.Target.Name, err)
	}
	for i := range sources {
		target := &reader.Entry{Err: err} // after an error, each row gets a second look
		if err == nil {
			target = &targets[i]
		}
		if err := w.visit(ctx, &sources[i], target); err != nil {
			return err
		}
	}
	return nil
}

// extras scans the target for rows that the source lacks.
//
// For a proof it also compares the rows that the source has, although lookUp has been there. A row
// may have been absent from the source then and been written since, and the sync of that write
// leaves alone whatever else the target holds.
func (w *walker) extras(ctx context.Context) error {
	var (
		held []reader.Entry
		last string // target row
		due  bool
	)
	flush := func() error {
		err := w.checkExtras(ctx, held)
		held = held[:0]
		due = false
		if err != nil {
			return err
		}
		return w.pass(ctx, last)
	}
	err := reader.Each(w.job.Reader.Scan(ctx, w.piece.Ranges, w.job.Tables.Patient()), func(e *reader.Entry) error {
		// The checkpoint is a target key, so it moves only between target rows.
		slot, err := w.job.Mapper.Layout.Locate(e.Key)
		if err == nil && slot.Row != last && row.Covers(w.piece.Ranges, slot.Row) {
			if due {
				if err := flush(); err != nil {
					return err
				}
			}
			last = slot.Row
		}
		if tenant, fits := w.job.Mapper.Tenants.Of(e.Key); fits && w.filter.Cares(tenant) {
			held = append(held, *e)
			held[len(held)-1].Row = e.Clone()
		}
		due = w.piece.Read(e.Size())
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

func (w *walker) checkExtras(ctx context.Context, targets []reader.Entry) error {
	read := bt.Read{Filter: bt.KeysOnly, ReadOptions: w.job.Tables.Patient()}
	if w.pairing.proves {
		read.Filter = nil
	}
	sources, err := w.job.Tables.ReadSource(ctx, keysOf(targets), read)
	if err != nil && !job.RowFault(err) {
		return fmt.Errorf("read %s: %w", w.job.Tables.Source.Name, err)
	}
	for i, source := range sources {
		switch target, absent := &targets[i], len(source.Cells) == 0; {
		case target.Home:
			if absent {
				w.counts.AtHome++
			}
		case err != nil, absent && target.Dirty:
			w.suspects = append(w.suspects, source.Key)
		case absent || w.pairing.proves:
			verdict := w.job.Comparer.Diff(source, target)
			if verdict.Mismatch() || (verdict == compare.Surplus && w.policy.suspect(w, source, target, verdict)) {
				w.suspects = append(w.suspects, source.Key)
			}
		}
	}
	return nil
}

func keysOf(entries []reader.Entry) []string {
	keys := make([]string, len(entries))
	for i := range entries {
		keys[i] = entries[i].Key
	}
	return keys
}

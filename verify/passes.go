package verify

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/bt"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/mirror"
	"github.com/btmigrate/btmigrate/row"
)

// lookUp scans the source and looks each row up in the target. It cannot see extra rows.
func (w *walker) lookUp(ctx context.Context) error {
	var (
		held []mirror.Entry
		last string
	)
	flush := func() error {
		err := w.visitAll(ctx, held)
		if held = held[:0]; err != nil {
			return err
		}
		return w.pass(ctx, last)
	}
	err := mirror.Each(w.ScanSource(ctx, w.piece.Ranges, sampleFilter(w.pairing.sample)), func(e *mirror.Entry) error {
		if tenant, fits := w.Tenants.Of(e.Key); !fits || w.sieve.Cares(tenant) {
			held = append(held, mirror.Entry{Row: e.Clone(), Err: e.Err})
		}
		if last = e.Key; w.piece.Read(e.Size()) {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

func (w *walker) visitAll(ctx context.Context, sources []mirror.Entry) error {
	if len(sources) == 0 {
		return nil
	}
	keys := make([]string, len(sources))
	for i := range sources {
		keys[i] = sources[i].Key
	}
	targets, err := w.Lookup(ctx, keys, mirror.Query{Read: bt.Read{ReadOptions: w.Patient()}})
	if err != nil && !job.RowFault(err) {
		return fmt.Errorf("read %s: %w", w.Target.Name, err)
	}
	for i := range sources {
		target := &mirror.Entry{Err: err} // after an error, each row gets a second look
		if err == nil {
			target = &targets[i]
		}
		if err := w.visit(ctx, &sources[i], target); err != nil {
			return err
		}
	}
	return nil
}

// extras scans the target for rows that the source lacks. Those that it has are left to lookUp.
func (w *walker) extras(ctx context.Context) error {
	var (
		keys  []string
		doubt []bool // the row needs a second look even if it is at home
		last  string // target row
		due   bool
	)
	flush := func() error {
		rows, err := w.ReadSource(ctx, keys, bt.Read{Filter: bt.KeysOnly, ReadOptions: w.Patient()})
		if err != nil {
			return fmt.Errorf("read %s: %w", w.Source.Name, err)
		}
		for i, r := range rows {
			switch {
			case len(r.Cells) > 0:
			case doubt[i]:
				w.suspects = append(w.suspects, r.Key)
			default:
				w.counts.AtHome++
			}
		}
		keys, doubt, due = keys[:0], doubt[:0], false
		return w.pass(ctx, last)
	}
	err := mirror.Each(w.ScanTarget(ctx, w.piece.Ranges, w.Patient()), func(e *mirror.Entry) error {
		// The checkpoint is a target key, so it moves only between target rows.
		if slot, err := w.Layout.Locate(e.Key); err == nil && slot.Row != last && row.Covers(w.piece.Ranges, slot.Row) {
			if due {
				if err := flush(); err != nil {
					return err
				}
			}
			last = slot.Row
		}
		if tenant, fits := w.Tenants.Of(e.Key); fits && w.sieve.Cares(tenant) {
			keys, doubt = append(keys, e.Key), append(doubt, !e.Home)
		}
		due = w.piece.Read(e.Size())
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

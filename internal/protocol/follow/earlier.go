package follow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// A translator of an earlier release reads the marker once, and says nothing of itself. The only trace of it is
// the token that it sets with each write, which lacks this release's tag.
const (
	watchedPlaces = 50
	// watchedRows is how many rows are watched in all.
	watchedRows = 20_000
)

// Watch looks for the writes of an earlier release in a table whose layout keeps tokens.
type Watch struct {
	table  *bt.Table
	opts   bt.ReadOptions
	places []row.Range
	tokens map[string]string
	// Whole means that it takes in every row.
	Whole bool
}

// NewWatch takes a first look at rows from all over a table.
func NewWatch(ctx context.Context, t *tables.Tables, table *bt.Table) (*Watch, error) {
	samples, err := bt.Retry(ctx, 6*t.Config.LiveTiming().WriteTimeout, table.Samples)
	if err != nil {
		return nil, fmt.Errorf("sample %s: %w", table.Name, err)
	}
	w := &Watch{table: table, opts: t.Patient(), tokens: map[string]string{}, Whole: true}
	splits := tables.Spread(samples[:max(0, len(samples)-1)], watchedPlaces-1)
	var place row.Range
	for i, split := range append(splits[:len(splits):len(splits)], bt.Sample{}) {
		place = row.Range{Start: place.End, End: split.Key}
		share := (watchedRows - len(w.tokens)) / (len(splits) + 1 - i)
		if err := w.add(ctx, place, share); err != nil {
			return nil, err
		}
	}
	return w, nil
}

// add watches the first rows of a place.
func (w *Watch) add(ctx context.Context, place row.Range, most int) error {
	read := bt.Read{Ranges: []row.Range{place}, Filter: meta.AnyToken, ReadOptions: w.opts}
	read.Page = int64(most) + 1
	err := w.table.Each(ctx, read, func(r row.Row) error {
		if most == 0 {
			place.End = r.Key
			w.Whole = false
			return bt.ErrStop
		}
		most--
		w.tokens[r.Key] = string(r.Cells[0].Value)
		return nil
	})
	if err != nil && !errors.Is(err, bt.ErrStop) {
		return fmt.Errorf("read %s: %w", w.table.Name, err)
	}
	w.places = append(w.places, place)
	return nil
}

// For watches for a lease, and returns a refusal if an earlier release writes meanwhile.
func (w *Watch) For(ctx context.Context, timing config.Timing) error {
	read := bt.Read{Ranges: row.Merge(w.places), Filter: meta.AnyToken, ReadOptions: w.opts}
	for end := time.Now().Add(timing.Lease); time.Now().Before(end); {
		if err := bt.Sleep(ctx, interval.TokenLook(timing)); err != nil {
			return err
		}
		err := w.table.Each(ctx, read, func(r row.Row) error {
			token := string(r.Cells[0].Value)
			if token == w.tokens[r.Key] || !meta.OfEarlierRelease(token) {
				return nil
			}
			return &tenants.Refusal{
				Gate: "release",
				Reason: fmt.Sprintf("a translator of an earlier release has just written row %q of %s, and would not follow",
					r.Key, w.table.Name),
				Next: "upgrade every translator and proxy, and run this again",
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

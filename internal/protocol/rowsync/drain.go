package rowsync

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// Drained is what one pass over the journal met.
type Drained struct {
	// Rows counts the rows met. The journal was empty, for the keys asked about, only if it is zero.
	Rows int
	// Unsettled counts the rows with a write that may still be running, and Due is when the last of
	// those expires.
	Unsettled int
	Due       time.Time
}

// Drain makes one pass over the journal. It syncs each row that wants accepts and that has expired
// intents, and clears those. It stops at the first sync that fails, or after limit rows if that is set.
func (s *Syncer) Drain(ctx context.Context, wants func(key string) bool, limit int) (Drained, error) {
	var (
		d     Drained
		batch []Change
	)
	flush := func() error {
		defer func() { batch = batch[:0] }()
		for i, err := range s.Sync(ctx, batch) {
			if err != nil && !errors.Is(err, ErrContended) {
				return fmt.Errorf("repair row %q: %w", batch[i].Key, err)
			}
		}
		return nil
	}
	var failed error
	err := s.journal.Each(ctx, []row.Range{{}}, func(key string, intents []meta.Intent) error {
		if !wants(key) {
			return nil
		}
		d.Rows++
		n := 0
		for n < len(intents) && intents[n].Expired(&s.cfg) {
			n++
		}
		if n < len(intents) {
			d.Unsettled++
			if due := intents[len(intents)-1].Deadline().Add(s.cfg.LiveTiming().Grace); due.After(d.Due) {
				d.Due = due
			}
		}
		if n > 0 {
			batch = append(batch, Change{Key: key, Journal: intents[:n]})
		}
		if len(batch) == BatchSize {
			failed = flush()
		}
		if failed != nil || d.Rows == limit {
			return bt.ErrStop
		}
		return nil
	})
	if err == nil && failed == nil {
		failed = flush()
	}
	return d, errors.Join(err, failed)
}

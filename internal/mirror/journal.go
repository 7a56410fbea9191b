package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// journalFamily holds the intents that the target would not take, in the row of their source key.
const journalFamily = "j"

// JournalSchema is the journal table's.
func JournalSchema() row.Schema { return row.Schema{Families: []row.Family{{Name: journalFamily}}} }

// Journal makes one attempt to record intents in the journal.
func (m *Mirror) Journal(ctx context.Context, intents []Intent) []bt.Result {
	writes := make([]bt.Write, len(intents))
	for i, in := range intents {
		writes[i] = bt.Write{Key: in.Key, Mutations: []*pb.Mutation{in.set(journalFamily)}}
	}
	return m.journal.ApplyAll(ctx, writes)
}

func (m *Mirror) unjournal(ctx context.Context, c *Change) error {
	if len(c.Journal) == 0 {
		return nil
	}
	muts := make([]*pb.Mutation, len(c.Journal))
	for i, in := range c.Journal {
		muts[i] = in.clear(journalFamily)
	}
	return m.journal.Mutate(ctx, c.Key, muts...)
}

// ErrStop ends a visit early, without error.
var ErrStop = errors.New("stop")

// EachJournalled visits the journal's rows in ranges, each with its intents, oldest first.
func (m *Mirror) EachJournalled(ctx context.Context, ranges []row.Range, visit func(key string, intents []Intent) error) error {
	oldest := &pb.RowFilter{Filter: &pb.RowFilter_CellsPerRowLimitFilter{CellsPerRowLimitFilter: maxCleared}}
	read := bt.Read{Ranges: ranges, Filter: oldest, ReadOptions: m.Patient()}
	err := m.journal.Each(ctx, read, func(r row.Row) (err error) {
		intents := make([]Intent, len(r.Cells))
		for i := range r.Cells {
			if intents[i], err = parseIntent(&r.Cells[i]); err != nil {
				return err
			}
		}
		return visit(r.Key, intents)
	})
	if err != nil && !errors.Is(err, ErrStop) {
		return fmt.Errorf("read the journal: %w", err)
	}
	return nil
}

// Patient returns the options of a read that nobody is waiting on: it resumes after errors and hangs.
func (m *Mirror) Patient() bt.ReadOptions {
	timeout := m.Config.Timing.WriteTimeout
	return bt.ReadOptions{Retry: true, Stall: timeout, LongestStall: 16 * timeout}
}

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
func (m *Mirror) Drain(ctx context.Context, wants func(key string) bool, limit int) (Drained, error) {
	var (
		d     Drained
		batch []Change
	)
	flush := func() error {
		defer func() { batch = batch[:0] }()
		for i, err := range m.Sync(ctx, batch) {
			if err != nil && !errors.Is(err, ErrContended) {
				return fmt.Errorf("repair row %q: %w", batch[i].Key, err)
			}
		}
		return nil
	}
	var failed error
	err := m.EachJournalled(ctx, []row.Range{{}}, func(key string, intents []Intent) error {
		if !wants(key) {
			return nil
		}
		d.Rows++
		n := 0
		for n < len(intents) && m.Expired(intents[n]) {
			n++
		}
		if n < len(intents) {
			d.Unsettled++
			if due := intents[len(intents)-1].Deadline().Add(m.Config.Timing.Grace); due.After(d.Due) {
				d.Due = due
			}
		}
		if n > 0 {
			batch = append(batch, Change{Key: key, Journal: intents[:n]})
		}
		if len(batch) == SyncBatch {
			failed = flush()
		}
		if failed != nil || d.Rows == limit {
			return ErrStop
		}
		return nil
	})
	if err == nil && failed == nil {
		failed = flush()
	}
	return d, errors.Join(err, failed)
}

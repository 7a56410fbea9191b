package sim

import (
	"context"
	"slices"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
)

// backup is the control table as it once was.
type backup struct {
	rows  map[string][]*pb.Mutation
	state *log.State
}

// maybeBackUp copies the control table after some of the log's entries.
func (w *world) maybeBackUp(d dice) {
	if w.upset != controlRestored || w.progress.struck.Load() || (w.backup != nil && !d.chance(0.15)) {
		return
	}
	w.backup = &backup{rows: map[string][]*pb.Mutation{}, state: w.log.Load()}
	w.must(w.table(testbed.Control).Each(context.Background(), bt.Read{Ranges: []row.Range{{}}}, func(r row.Row) error {
		for _, c := range r.Cells {
			c.Qualifier = slices.Clone(c.Qualifier)
			c.Value = slices.Clone(c.Value)
			restore := bt.Set(c.Family, c.Qualifier, c.Timestamp, c.Value)
			if c.Family == testbed.ControlSums {
				restore = bt.Merge(c)
			}
			w.backup.rows[r.Key] = append(w.backup.rows[r.Key], restore)
		}
		return nil
	}))
}

// loseLog restores or deletes the control table under everything that runs. Proxies restart afterwards.
func (w *world) loseLog(d dice) {
	ctx := context.Background()
	w.watch.logInDoubt = true
	if w.upset == controlLost {
		w.must(w.admin.UpdateTableWithDeletionProtection(ctx, testbed.Control, bigtable.Unprotected))
		w.must(w.admin.DeleteTable(ctx, testbed.Control))
		if d.chance(0.5) {
			w.must(w.admin.DeleteTable(ctx, testbed.Journal))
		}
	} else {
		w.note("UPSET", "the log goes back from entry %d to %d", w.log.Load().Seq, w.backup.state.Seq)
		w.must(w.admin.DropAllRows(ctx, testbed.Control))
		for key, muts := range w.backup.rows {
			w.must(w.table(testbed.Control).Mutate(ctx, key, muts...))
		}
		w.log.Store(w.backup.state)
	}
	for i, s := range w.fleet {
		own := roll(w.seed, "restart", i)
		w.after(own.upTo(pick(own, w.timing.Poll, 6*w.timing.Settle())), func() {
			w.count("proxies restarted after the log was lost", 1)
			w.restart(own, s, own.chance(0.5))
		})
	}
}

// refold reads the whole of a log that may have gaps, and returns nil if it cannot be followed.
func (w *world) refold() *log.State {
	entries, err := w.watch.migration.Tables.Control.History(context.Background())
	if err != nil {
		return nil
	}
	state, err := new(log.State).Apply(entries...)
	if err != nil || state.Lost {
		return nil
	}
	return state
}

package sim

import (
	"context"
	"errors"
	"strings"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// leftBehind reports whether the migration has finished without a row, as its tenant was skipped.
func (w *world) leftBehind(key string) bool {
	state := w.log.Load()
	return state.Finished() && state.Of(key[:1]).Skipped
}

// readBack reads every row through every proxy once all is quiet, so that a lost write shows even
// if no request happened to look.
func (w *world) readBack() {
	w.storm.calm()
	for _, s := range w.fleet {
		if w.stopped.Load() && s.current.Load().restarting.Load() { // none can start beside that target
			continue
		}
		w.insist(s, "serve", func(c client) error { return c.scan("", false, false) })
		if !w.leftBehind("b") {
			continue
		}
		w.insist(s, "refuse a skipped tenant", func(c client) error {
			if err := c.get("b#u1#p1", false); err == nil || !strings.Contains(err.Error(), "was skipped") {
				return errNotRefused
			}
			return nil
		})
	}
}

var errNotRefused = errors.New("it was not refused")

func (w *world) insist(s *seat, what string, try func(client) error) {
	for attempt := 1; ; attempt++ {
		c, cancel := w.connect(s, w.timing.Settle())
		err := try(c)
		cancel()
		if err == nil {
			return
		}
		if attempt == 10 {
			w.fail("%s does not %s after the faults have stopped: %v", c.name, what, err)
			return
		}
		time.Sleep(w.timing.Lease / 2)
	}
}

// readSource adds to the histories what the source holds of rows that never left it: those of a
// skipped tenant, and all that had not moved when the operators gave up.
func (w *world) readSource() {
	for _, key := range w.fitKeys() {
		if !w.leftBehind(key) && (!w.stopped.Load() || w.watch.moved[key]) {
			continue
		}
		found, err := w.table(testbed.Source).Row(context.Background(), key, nil)
		w.must(err)
		r := bigtable.Row{}
		for _, c := range found.Cells {
			r[c.Family] = append(r[c.Family], bigtable.ReadItem{Column: c.Family + ":" + string(c.Qualifier), Value: c.Value})
		}
		now := span{w.now(), w.now()}
		w.add(key, step{verb: read, saw: cellsOf(r), expired: w.expired()}, now, now)
		w.count("rows read back from the source", 1)
	}
}

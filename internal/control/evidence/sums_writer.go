package evidence

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
)

// reserves gives, by urgency, the writes that must be left over for news that is more urgent.
var reserves = [...]float64{inTurn: 4, forGates: 2, forGuard: 0}

// mostWrites is how many writes a proxy can save up: enough for every row, so that a quiet proxy is never late.
const mostWrites = sumRows + 4

// scope says which rows a flush must write, whatever the budget.
type scope int

const (
	withinBudget scope = iota
	allBadNews
	everything
)

// sumWriter adds a proxy's news to the sums, at a bounded rate.
type sumWriter struct {
	control *control.Control
	rows    [sumRows]sumRow
	// told holds the kinds of bad news that each subject has had since the log's last entry.
	told map[string]uint8

	budget   float64 // writes
	earnedAt time.Time
	failing  bool // the last request was not confirmed in full
}

func newSumWriter(c *control.Control) *sumWriter {
	w := &sumWriter{control: c, told: map[string]uint8{}, budget: mostWrites, earnedAt: time.Now()}
	for i := range w.rows {
		w.rows[i] = sumRow{key: sumsKey(i), waiting: map[string]*item{}}
	}
	return w
}

func (w *sumWriter) add(s subject, news Tally) {
	// These are the guard's, and would cost a cell for each request.
	news.Requests = 0
	news.Failures = 0
	kinds := news.badKinds()
	counted := news.Matched + news.first + news.Target.Count() + news.ExcludedReads + news.ExcludedWrites
	if kinds == 0 && counted == 0 && news.StopWrite == (Traffic{}) && news.Crowded.Seq == 0 {
		return
	}
	it := item{subject: s, news: news}
	if kinds&^w.told[s.name] != 0 {
		it.urgency = forGates
		w.told[s.name] |= kinds
	}
	if news.switched > 0 {
		it.urgency = forGuard
	}
	w.rows[s.id.row()].add(it)
}

// flush writes the rows whose turn it is, and then goes on until nothing is left of what is required.
func (w *sumWriter) flush(ctx context.Context, required scope) error {
	earned := float64(time.Since(w.earnedAt)) / float64(interval.SumWrite(w.control.Config().LiveTiming()))
	w.budget = min(w.budget+earned, mostWrites)
	w.earnedAt = time.Now()
	for first := true; ; first = false {
		var due []*sumRow
		for _, r := range w.queue() {
			switch {
			case required == everything || (required == allBadNews && r.holds.badNews):
				due = append(due, r)
			case first && w.affords(r, len(due)):
				due = append(due, r)
			}
		}
		if len(due) == 0 {
			return nil
		}
		if err := w.send(ctx, due); err != nil {
			return err
		}
	}
}

// queue returns the rows that have something to write, in the order of their claims.
func (w *sumWriter) queue() (rows []*sumRow) {
	for i := range w.rows {
		if !w.rows[i].empty() {
			rows = append(rows, &w.rows[i])
		}
	}
	// Proxies that start together must not go through the rows in step.
	rand.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	slices.SortStableFunc(rows, func(a, b *sumRow) int {
		if w.failing { // a row that keeps failing must not keep the others waiting
			return a.since.Compare(b.since)
		}
		return cmp.Or(cmp.Compare(b.holds.urgency, a.holds.urgency), a.since.Compare(b.since))
	})
	return rows
}

// affords reports whether r may be written beside that many others. A table that fails is tried with one row,
// and no routine news is put in doubt for it.
func (w *sumWriter) affords(r *sumRow, others int) bool {
	if w.failing {
		return others == 0 && (r.write != nil || r.holds.urgency > inTurn)
	}
	return w.budget-float64(others+1) >= reserves[r.holds.urgency]
}

func (w *sumWriter) send(ctx context.Context, rows []*sumRow) (err error) {
	var sending []*sumRow
	var writes []*control.SumWrite
	for _, r := range rows {
		write := r.next()
		if write.Cells() == 0 {
			r.confirm()
			continue
		}
		sending = append(sending, r)
		writes = append(writes, write)
	}
	for i, failure := range w.control.WriteSums(ctx, writes...) {
		if failure != nil {
			err = failure
			continue
		}
		sending[i].confirm()
		w.budget = max(w.budget-1, 0)
	}
	w.failing = err != nil
	return err
}

// owes reports whether a finding has yet to be published, and whether a gate may be open for want of one.
func (w *sumWriter) owes() (finding, urgently bool) {
	for i := range w.rows {
		finding = finding || w.rows[i].holds.finding
		urgently = urgently || w.rows[i].holds.urgentFinding
	}
	return finding, urgently
}

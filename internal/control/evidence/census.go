package evidence

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

const (
	// firstReads of each window are all compared, so that a quiet tenant gives all the evidence it has.
	firstReads = 1000
	// picksPerCensus is how many first reads of a row's tenants are worth a look at what the fleet has done.
	picksPerCensus = 16
)

// census is what a proxy knows of how many first reads the fleet has picked.
type census struct {
	rows   [sumRows]censusRow
	readAt time.Time // belongs to the flush
}

type censusRow struct {
	known atomic.Pointer[map[subjectID]indexed]
	picks atomic.Int64 // since known was read
	// behind is set while this proxy has more first reads to publish than a few writes hold. Until the others
	// hear of them, they would all go on shadowing every read.
	behind atomic.Bool
}

// WantsFirst reports whether the subject's next read is among the first thousand, as far as this proxy knows.
func (c *Counter) WantsFirst() bool {
	first := c.first.Load()
	if first >= firstReads {
		return false
	}
	census := &c.recorder.census.rows[c.subject.id.row()]
	if known := census.known.Load(); known != nil {
		if fleet := (*known)[c.subject.id]; fleet.window == c.window.Load() && fleet.n > first {
			c.first.CompareAndSwap(first, fleet.n)
			first = fleet.n
		}
	}
	return first < firstReads && !census.behind.Load()
}

// TookFirst counts a read that was picked because [Counter.WantsFirst] said so.
func (c *Counter) TookFirst() {
	c.first.Add(1)
	c.recorder.census.rows[c.subject.id.row()].picks.Add(1)
	c.Record(func(t *Tally) { t.first++ })
}

// TakeCensus learns which tenants have had their first reads. A new proxy calls it before it serves. If it fails,
// the proxy shadows more than it need until later flushes have caught up.
func (r *Recorder) TakeCensus(ctx context.Context, state *log.State) error {
	window := latestWindow(state)
	r.table.open(window)
	if r.control == nil || state.Protocol < log.Protocol3 || window == 0 {
		return nil
	}
	return r.census.read(ctx, r.control, row.Prefix(sumsPrefix))
}

// latestWindow returns the window of what concerns no one tenant: it opens whenever any tenant's does.
func latestWindow(state *log.State) (window int64) {
	for _, s := range state.All() {
		window = max(window, s.ShadowSeq)
	}
	return window
}

// refresh reads again the row of whose tenants most reads have been picked, if that is due.
func (s *census) refresh(ctx context.Context, c *control.Control) {
	if time.Since(s.readAt) < interval.Census(c.Config().LiveTiming()) {
		return
	}
	busiest := 0
	for i := range s.rows {
		if s.rows[i].picks.Load() > s.rows[busiest].picks.Load() {
			busiest = i
		}
	}
	if s.rows[busiest].picks.Load() < picksPerCensus {
		return
	}
	s.readAt = time.Now()
	if s.read(ctx, c, row.Point(sumsKey(busiest))) == nil {
		s.rows[busiest].picks.Store(0)
	}
}

func (s *census) read(ctx context.Context, c *control.Control, keys row.Range) error {
	var found [sumRows]map[subjectID]indexed
	err := readIndex(ctx, c, control.SumQuery{Keys: keys}, firstIndex, func(id subjectID, count indexed) {
		if found[id.row()] == nil {
			found[id.row()] = map[subjectID]indexed{}
		}
		found[id.row()][id] = count
	})
	if err != nil {
		return err
	}
	for i, known := range found {
		if known != nil {
			s.rows[i].known.Store(&known)
		}
	}
	return nil
}

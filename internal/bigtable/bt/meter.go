package bt

import (
	"sync/atomic"

	"github.com/btmigrate/btmigrate/row"
)

// Meter sums what reads have made Bigtable scan. It is safe for concurrent use.
//
// The rows that a filter passed over are known from the request's statistics, and taken to be as
// large as those that it returned. What a stream had read ahead when it was closed is not known.
type Meter struct{ rows, bytes atomic.Int64 }

// Take returns what has been scanned since the last call.
func (m *Meter) Take() (rows, bytes int64) { return m.rows.Swap(0), m.bytes.Swap(0) }

// Add counts rows as scanned.
func (m *Meter) Add(rows, bytes int64) {
	m.rows.Add(rows)
	m.bytes.Add(bytes)
}

// WithMeter returns the same table, whose reads are added to m.
func (t *Table) WithMeter(m *Meter) *Table {
	metered := *t
	metered.meter = m
	return &metered
}

// meterEvery is how many rows a scanner counts by itself, so that scanners seldom contend for their meter.
const meterEvery = 256

// tally is one scanner's part of a meter.
type tally struct {
	meter *Meter
	stats *Stats  // set if the filter may pass over rows
	share float64 // of the rows that the filter samples, or zero
	// Of the current request: what it has returned, and how much of that the meter has.
	rows, bytes, toldRows, toldBytes int64
}

// newTally makes read ask for statistics, if it needs them.
func newTally(m *Meter, read *Read) *tally {
	if m == nil {
		return nil
	}
	t := &tally{meter: m, share: read.Filter.GetRowSampleFilter()}
	if read.Filter != nil && read.Stats == nil && len(read.Ranges) > 0 && !read.Ranges[0].IsPoint() {
		t.stats = new(Stats)
		read.Stats = t.stats
	}
	return t
}

func (t *tally) add(r row.Row) {
	t.rows++
	t.bytes += int64(r.Size())
	if t.rows%meterEvery == 0 {
		t.tell(t.rows, t.bytes)
	}
}

func (t *tally) tell(rows, bytes int64) {
	t.meter.Add(rows-t.toldRows, bytes-t.toldBytes)
	t.toldRows = rows
	t.toldBytes = bytes
}

// endRequest adds the rows that the filter passed over. A request that was cut short has no
// statistics, but a sample's size follows from its share.
func (t *tally) endRequest() {
	var seen int64
	if t.stats != nil {
		seen = t.stats.RowsSeen.Swap(0)
	}
	if seen == 0 && t.share > 0 {
		seen = int64(float64(t.rows) / t.share)
	}
	passedOver := max(0, seen-t.rows)
	t.tell(t.rows+passedOver, t.bytes+passedOver*(t.bytes/max(t.rows, 1)))
	*t = tally{meter: t.meter, stats: t.stats, share: t.share}
}

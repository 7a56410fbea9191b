package job

import (
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

const (
	// loadWindow is the shortest time over which a process measures its load.
	loadWindow = 2 * time.Second
	// A window as long as idleWindow has taken in a pause, and says nothing of the load.
	idleWindow = 15 * time.Second
	// lowestCeiling keeps batches going, in rows a second, as only their replies can raise it again.
	lowestCeiling = 1
	// A ceiling of spareFactor times the load no longer holds anything back, and is lifted.
	spareFactor = 4
)

// flowControl follows the service's advice on the rate of batch writes. The service names a factor
// by which to change the load, which is measured here in rows a second.
type flowControl struct {
	ceiling    float64 // zero for none
	nextChange time.Time

	load          float64 // in the last whole window; zero before the first has ended
	rows          float64 // let through in this window
	countingSince time.Time
}

// advise takes the advice that came with a reply. A reply with none lifts the ceiling.
func (f *flowControl) advise(limit bt.RateLimit) {
	now := time.Now()
	f.measure(now)
	if f.load == 0 || now.Before(f.nextChange) {
		return
	}
	f.nextChange = now.Add(limit.Period)
	switch {
	case limit == bt.RateLimit{}:
		f.ceiling = 0
	case limit.Factor < 1:
		f.ceiling = max(lowestCeiling, lowest(f.load, f.ceiling)*limit.Factor)
	case f.ceiling > spareFactor*f.load:
		f.ceiling = 0
	default:
		f.ceiling *= limit.Factor
	}
}

// measure starts a new window once the current one is long enough.
func (f *flowControl) measure(now time.Time) {
	window := now.Sub(f.countingSince)
	if window < loadWindow {
		return
	}
	if window < idleWindow {
		f.load = f.rows / window.Seconds()
	}
	f.rows = 0
	f.countingSince = now
}

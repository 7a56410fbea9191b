package interval

import (
	"time"

	"github.com/btmigrate/btmigrate/config"
)

// Stalled is when background work is taken to hang, and stops holding up the work behind it. It is about the
// service's latency, so it only shrinks with the timings when those are very short.
func Stalled(t config.Timing) time.Duration { return min(250*time.Millisecond, t.WriteTimeout/3) }

// ProbeGap is the time between two probes of a proxy's syncs, when those of many tenants fail.
func ProbeGap(t config.Timing) time.Duration { return t.Poll / 25 }

// Backlogged is how long a row waits for its sync before it is noted in the journal.
func Backlogged(t config.Timing) time.Duration { return max(2*t.Poll, 4*Stalled(t)) }

// QuickDrain is how long a batch of the journal's rows gets before it is put behind the others.
func QuickDrain(t config.Timing) time.Duration { return 4 * Stalled(t) }

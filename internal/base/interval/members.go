package interval

import (
	"math/rand/v2"
	"time"

	"github.com/btmigrate/btmigrate/config"
)

// When each step of a proxy's shutdown must be over, counted from its start. These do not scale with the
// timings: what they must fit is the patience of whoever sent the signal.
const (
	RequestsEnd = 2 * time.Second
	SyncsEnd    = 2750 * time.Millisecond
	EvidenceEnd = 3750 * time.Millisecond
	LeavingEnd  = 4750 * time.Millisecond
)

// ShutdownCheck is how often a proxy that is closing looks whether a step is over.
const ShutdownCheck = time.Millisecond

// Chores is the pause between two of a proxy's looks at the journal, when it takes turns with so many proxies.
// It is jittered, as a fleet starts all at once.
func Chores(t config.Timing, proxies int) time.Duration {
	pause := JournalPass(t) * time.Duration(max(1, proxies))
	return pause - rand.N(pause/4+1)
}

// JournalRest is the least time between two passes over the journal, in which rows may be left that cannot be synced.
func JournalRest(t config.Timing) time.Duration { return JournalPass(t) / 2 }

// JournalShare is how long a share of the journal is left to its drainer: one timeout to begin its syncs, and one
// for the last of them to end.
func JournalShare(t config.Timing) time.Duration { return 2 * t.WriteTimeout }

// FleetCount is how often a proxy estimates the size of its fleet.
func FleetCount(t config.Timing) time.Duration { return 10 * t.Lease }

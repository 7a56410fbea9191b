package interval

import (
	"time"

	"github.com/btmigrate/btmigrate/config"
)

// ReplayMargin is the least that must be left of a write's time for its replay to be worth sending.
func ReplayMargin(t config.Timing) time.Duration { return t.WriteTimeout / 10 }

// HotRowPause bounds the pauses between a proxy's syncs of a row for which syncs compete. The longest leaves room for
// many tries before the row's intents expire.
func HotRowPause(t config.Timing) (first, longest time.Duration) {
	return t.WriteTimeout / 1000, t.WriteTimeout / 5
}

// HotRowMemory is how long a row that is no longer synced is still taken to be hot.
func HotRowMemory(t config.Timing) time.Duration { return t.WriteTimeout }

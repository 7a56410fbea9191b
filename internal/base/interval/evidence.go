package interval

import (
	"time"

	"github.com/btmigrate/btmigrate/config"
)

// Evidence. With the heartbeat, these keep a proxy under one row a poll.

// Pulse is how often a proxy tells the guard of its traffic at switch-read.
func Pulse(t config.Timing) time.Duration { return 2 * t.Poll }

// SumWrite is the time in which a proxy earns one write to the tenants' sums.
func SumWrite(t config.Timing) time.Duration { return 3 * t.Poll }

// SeriesWrite is how often a proxy adds to the charts.
func SeriesWrite(t config.Timing) time.Duration { return 60 * t.Poll }

// Census is the least time between two looks of a proxy at how many reads the fleet has shadowed.
func Census(t config.Timing) time.Duration { return 4 * t.Poll }

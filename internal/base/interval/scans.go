package interval

import "time"

const (
	// ScanRefresh is how often the fleet records that a service still reads a kind of range.
	ScanRefresh = time.Hour
	// ScanMemory is how long a kind of range counts after it was last seen. It outlasts a job that runs monthly.
	ScanMemory = 35 * 24 * time.Hour
)

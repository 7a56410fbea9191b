//go:build !unix

package command

import (
	"runtime/metrics"
	"time"

	"github.com/btmigrate/btmigrate/metrics"
)

// resourceUsage returns the Go runtime's estimates of the process's CPU time and memory.
func resourceUsage() (cpu time.Duration, peak int64) {
	s := []metrics.Sample{
		{Name: "/cpu/classes/total:cpu-seconds"},
		{Name: "/cpu/classes/idle:cpu-seconds"},
		{Name: "/memory/classes/total:bytes"},
	}
	metrics.Read(s)
	return time.Duration((s[0].Value.Float64() - s[1].Value.Float64()) * float64(time.Second)), int64(s[2].Value.Uint64())
}

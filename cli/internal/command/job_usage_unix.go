//go:build unix

package command

import (
	"runtime"
	"syscall"
	"time"
)

// resourceUsage returns the process's CPU time, and its peak resident memory in bytes.
func resourceUsage() (cpu time.Duration, peak int64) {
	var u syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &u) != nil {
		return 0, 0
	}
	if peak = int64(u.Maxrss); runtime.GOOS != "darwin" { //nolint:unconvert // it has 32 bits on some platforms
		peak *= 1024
	}
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()), peak
}

//go:build unix

package command

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// resourceUsage returns the process's CPU time, and its peak resident memory in bytes.
func resourceUsage() (cpu time.Duration, peak int64) {
	var u syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &u) != nil {
		return 0, 0
	}
	peak = int64(u.Maxrss) //nolint:unconvert // it has 32 bits on some platforms
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	// Linux's Maxrss includes the peak of the process that started this one.
	if status, err := os.ReadFile("/proc/self/status"); err == nil {
		_, own, _ := strings.Cut(string(status), "VmHWM:")
		if _, err := fmt.Sscan(own, &peak); err == nil {
			peak *= 1024
		}
	}
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()), peak
}

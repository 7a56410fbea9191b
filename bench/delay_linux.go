package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// delay waits on a kernel timer. On Linux Go's own timers fire up to a millisecond late, by an amount
// that depends on what else the emulator is serving, and so would not treat both sides alike.
func delay(d time.Duration) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}, nil); err != nil {
		return err
	}
	_, err = timer.Read(make([]byte, 8))
	return err
}

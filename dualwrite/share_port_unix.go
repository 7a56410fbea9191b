//go:build linux || darwin || freebsd

package dualwrite

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

func sharePort(_, _ string, conn syscall.RawConn) error {
	var refused error
	err := conn.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
	return cmp.Or(err, refused)
}

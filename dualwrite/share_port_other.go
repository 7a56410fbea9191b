//go:build !(linux || darwin || freebsd)

package dualwrite

import (
	"errors"
	"syscall"
)

func sharePort(string, string, syscall.RawConn) error {
	return errors.New("this system cannot share a port")
}

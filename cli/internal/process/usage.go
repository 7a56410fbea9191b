package process

import (
	"errors"
	"fmt"
	"os"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
)

// usageError is a mistake on the command line.
type usageError struct{ error }

func (u usageError) Unwrap() error { return u.error }

// Usagef returns the error for a mistake on the command line.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// IsUsage reports whether err is a mistake on the command line or in the configuration, or init has not been run.
func IsUsage(err error) bool {
	_, usage := errors.AsType[usageError](err)
	return usage || errors.Is(err, config.ErrInvalid) || errors.Is(err, control.ErrNoLog)
}

// ListenError makes a bad address a usage error. One that the system refuses, such as a port in use,
// stays a failure.
func ListenError(err error) error {
	if _, refused := errors.AsType[*os.SyscallError](err); refused {
		return err
	}
	return usageError{err}
}

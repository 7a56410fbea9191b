package config

import (
	"errors"
	"fmt"
)

// ErrInvalid is wrapped by every error of this package.
var ErrInvalid = errors.New("invalid configuration")

// problem is an error in a configuration, with as much of its place as is known.
type problem struct {
	file string
	line int
	path string // such as "rollout.waves[2].percent"
	err  error
}

func (p *problem) Error() string {
	place := ""
	if p.file != "" {
		place = p.file + ": "
	}
	if p.line > 0 {
		place += fmt.Sprintf("line %d: ", p.line)
	}
	if place == "" {
		place = ErrInvalid.Error() + ": "
	}
	if p.path != "" {
		place += fmt.Sprintf("%.120s: ", p.path)
	}
	return place + p.err.Error()
}

func (p *problem) Unwrap() []error { return []error{ErrInvalid, p.err} }

func problemf(path, format string, args ...any) error {
	return &problem{path: path, err: fmt.Errorf(format, args...)}
}

// check returns nil if ok, so that cmp.Or can pick the first of a list of rules that is broken.
func check(ok bool, path, format string, args ...any) error {
	if ok {
		return nil
	}
	return problemf(path, format, args...)
}

package reader

import "io"

// Join walks the source and the target side by side.
type Join struct {
	source, target cursor
	reversed       bool
}

// NewJoin pairs two streams by key. Closing the join closes them.
func NewJoin(source, target Rows, reversed bool) *Join {
	return &Join{source: cursor{Rows: source, taken: true}, target: cursor{Rows: target, taken: true}, reversed: reversed}
}

// TargetError is an error from the target's side of a [Join].
type TargetError struct{ Err error }

func (e TargetError) Error() string { return e.Err.Error() }
func (e TargetError) Unwrap() error { return e.Err }

// Next returns each side's entry for the next key, nil for a side that lacks it, or io.EOF. Both
// are valid until the call after.
func (j *Join) Next() (source, target *Entry, err error) {
	if err := j.target.fill(); err != nil {
		return nil, nil, TargetError{err}
	}
	if err := j.source.fill(); err != nil {
		return nil, nil, err
	}
	source = j.source.head
	target = j.target.head
	switch {
	case source == nil && target == nil:
		return nil, nil, io.EOF
	case source == nil || target == nil || source.Key == target.Key:
	case (source.Key < target.Key) != j.reversed:
		target = nil
	default:
		source = nil
	}
	j.source.taken = source != nil
	j.target.taken = target != nil
	return source, target, nil
}

// Buffered reports whether Next is likely to return without waiting for the network.
func (j *Join) Buffered() bool { return j.source.ready() && j.target.ready() }

// Close closes both streams.
func (j *Join) Close() {
	j.source.Close()
	j.target.Close()
}

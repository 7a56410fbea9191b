package mirror

import (
	"container/heap"
	"errors"
	"io"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// Entry is a row under its source key, as one side has it.
type Entry struct {
	row.Row
	// Dirty means that the target has an intent for the row, so that its cells may be out of date.
	// Expired means that the intent is due to be cleared by whoever meets it.
	Dirty, Expired bool
	// Home means that the row is at home in the target. A filtered read sets it only if asked to.
	Home bool
	// Passed marks an entry that only says how far a read with heartbeats has come.
	Passed bool
	// Err is why the row's slot could not be decoded.
	Err error
}

// Rows yields entries in the order of their source keys.
type Rows interface {
	// Next returns the next entry, which is valid until the call after, or io.EOF.
	Next() (*Entry, error)
	// Buffered reports whether Next is likely to return without waiting for the network.
	Buffered() bool
	Close()
}

// Each calls visit with every entry, stops at the first error, and closes rows.
func Each(rows Rows, visit func(*Entry) error) error {
	defer rows.Close()
	for {
		e, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
}

// Plain returns a scan's rows as they are.
func Plain(s *bt.Scanner) Rows { return &plain{Scanner: s} }

type plain struct {
	*bt.Scanner
	entry Entry
}

func (p *plain) Next() (_ *Entry, err error) {
	if p.entry.Row, err = p.Scanner.Next(); err != nil {
		return nil, err
	}
	return &p.entry, nil
}

// Slice returns entries that are already in order.
func Slice(entries []Entry) Rows { return &slice{entries} }

type slice struct{ entries []Entry }

func (s *slice) Buffered() bool { return true }
func (s *slice) Close()         {}

func (s *slice) Next() (*Entry, error) {
	if len(s.entries) == 0 {
		return nil, io.EOF
	}
	e := &s.entries[0]
	s.entries = s.entries[1:]
	return e, nil
}

// Chain yields the entries of each part that open returns, until it returns io.EOF. A part is not
// opened before the one before it has ended.
func Chain(open func() (Rows, error)) Rows { return &chain{open: open, part: Slice(nil)} }

type chain struct {
	open func() (Rows, error)
	part Rows
}

func (c *chain) Buffered() bool {
	s, ok := c.part.(*slice)
	return c.part.Buffered() && (!ok || len(s.entries) > 0)
}

func (c *chain) Close() { c.part.Close() }

func (c *chain) Next() (*Entry, error) {
	for {
		e, err := c.part.Next()
		if !errors.Is(err, io.EOF) {
			return e, err
		}
		c.part.Close()
		part, err := c.open()
		if err != nil {
			c.part = Slice(nil)
			return nil, err
		}
		c.part = part
	}
}

// cursor is a stream and the entry at its front.
type cursor struct {
	Rows
	head  *Entry // nil at the end
	taken bool   // head has been handed out, or not yet been read
}

func (c *cursor) fill() (err error) {
	if c.taken {
		if c.head, err = c.Next(); errors.Is(err, io.EOF) {
			c.head, err = nil, nil
		}
		c.taken = err != nil
	}
	return err
}

func (c *cursor) ready() bool { return !c.taken || c.Buffered() }

// merged interleaves streams that share no key.
type merged struct {
	all      []Rows
	open     []*cursor // a heap once started
	started  bool
	reversed bool
}

func merge(streams []Rows, reversed bool) Rows {
	if len(streams) == 1 {
		return streams[0]
	}
	return &merged{all: streams, reversed: reversed}
}

func (m *merged) Len() int           { return len(m.open) }
func (m *merged) Less(i, j int) bool { return (m.open[i].head.Key < m.open[j].head.Key) != m.reversed }
func (m *merged) Swap(i, j int)      { m.open[i], m.open[j] = m.open[j], m.open[i] }
func (m *merged) Push(c any)         { m.open = append(m.open, c.(*cursor)) }
func (m *merged) Buffered() bool     { return m.started && (len(m.open) == 0 || m.open[0].ready()) }

func (m *merged) Pop() any {
	m.open = m.open[:len(m.open)-1]
	return nil
}

func (m *merged) Next() (*Entry, error) {
	if err := m.advance(); err != nil {
		return nil, err
	}
	if len(m.open) == 0 {
		return nil, io.EOF
	}
	m.open[0].taken = true
	return m.open[0].head, nil
}

func (m *merged) advance() error {
	if !m.started {
		m.started = true
		for _, rows := range m.all {
			c := &cursor{Rows: rows, taken: true}
			if err := c.fill(); err != nil {
				return err
			}
			if c.head != nil {
				heap.Push(m, c)
			}
		}
		return nil
	}
	if len(m.open) == 0 {
		return nil
	}
	if err := m.open[0].fill(); err != nil {
		return err
	}
	if m.open[0].head == nil {
		last := len(m.open) - 1
		m.open[0], m.open = m.open[last], m.open[:last]
	}
	if len(m.open) > 0 {
		heap.Fix(m, 0)
	}
	return nil
}

func (m *merged) Close() {
	for _, rows := range m.all {
		rows.Close()
	}
}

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
	source, target = j.source.head, j.target.head
	switch {
	case source == nil && target == nil:
		return nil, nil, io.EOF
	case source == nil || target == nil || source.Key == target.Key:
	case (source.Key < target.Key) != j.reversed:
		target = nil
	default:
		source = nil
	}
	j.source.taken, j.target.taken = source != nil, target != nil
	return source, target, nil
}

// Buffered reports whether Next is likely to return without waiting for the network.
func (j *Join) Buffered() bool { return j.source.ready() && j.target.ready() }

// Close closes both streams.
func (j *Join) Close() {
	j.source.Close()
	j.target.Close()
}

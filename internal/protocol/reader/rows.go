package reader

import (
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

	// milestone marks an entry that only tells [merged] that its stream has nothing before this key.
	milestone bool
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
		c.head, err = c.Next()
		if errors.Is(err, io.EOF) {
			c.head = nil
			err = nil
		}
		c.taken = err != nil
	}
	return err
}

func (c *cursor) ready() bool { return !c.taken || c.Buffered() }

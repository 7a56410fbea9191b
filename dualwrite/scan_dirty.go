package dualwrite

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/row"
)

// A scan takes a dirty row from the source, which it must read after the target has shown the intent. So that this
// is not a round trip for each, a scan that meets one reads ahead in the target, and asks the source for all the
// dirty rows of that window at once. Each is then as good as a single read's: see [engine.readRow].

// A window ends at whichever it reaches first. Its dirty rows are streamed, so only the others take up memory.
const (
	windowRows  = 2048
	windowBytes = 4 << 20
)

// step is the row for one key, with no cells if it does not exist.
type step struct {
	row.Row
	// fromSource means that its cells have yet to be read there.
	fromSource bool
	// unsure marks a cautious read's row that only the source had. It may have been deleted at its new home.
	unsure bool
}

// window is the steps that a scan has read ahead.
type window struct {
	steps []step
	err   error // what follows them

	source *bt.Scanner // of the steps that are from the source
	last   string      // the key of the last of those
	head   row.Row     // the source's next row, if its key is set
	local  *eval.Filter
}

// nextStep returns the row for the next key.
func (s *scan) nextStep() (_ row.Row, err error) {
	w := &s.window
	if len(w.steps) == 0 {
		if w.err != nil {
			return row.Row{}, w.err
		}
		first, err := s.advance()
		if err != nil || (!first.fromSource && !first.unsure) {
			return first.Row, err
		}
		if err := s.readAhead(first); err != nil {
			w.close()
			return row.Row{}, err
		}
	}
	next := w.steps[0]
	w.steps[0] = step{}
	w.steps = w.steps[1:]
	if !next.fromSource && !next.unsure {
		return next.Row, nil
	}
	found := next.Row
	if next.fromSource {
		found, err = s.fromSource(next.Key)
	}
	s.dirtyMet++
	if len(found.Cells) == 0 {
		s.dirtyEmpty++
	}
	return found, err
}

// advance moves both tables on by one key.
func (s *scan) advance() (step, error) {
	source, target, err := s.join.Next()
	if err != nil {
		return step{}, err
	}
	key := cmp.Or(source, target).Key
	next, err := s.choose(key, source, target)
	next.Key = key
	return next, err
}

// readAhead fills the window that begins with first, and asks the source for its dirty rows.
//
// A row that has been found should not wait for others that a filter is slow to find. So beyond what is at hand, it
// waits for only as many rows as it has met dirty ones.
func (s *scan) readAhead(first step) error {
	w := &s.window
	w.close()
	first.Cells = slices.Clone(first.Cells)
	w.steps = append(w.steps, first)
	for size := first.Size(); len(w.steps) < s.windowSize() && size < windowBytes; {
		if len(w.steps) > s.dirtyMet && !s.join.Buffered() {
			break
		}
		next, err := s.advance()
		if err != nil {
			w.err = err
			break
		}
		next.Cells = slices.Clone(next.Cells)
		size += next.Size()
		w.steps = append(w.steps, next)
	}
	if err := s.checkHomes(); err != nil {
		return err
	}
	return s.askSource()
}

// checkHomes looks up the window's unsure rows in the target, now that the source has been read.
func (s *scan) checkHomes() error {
	var unsure []*step
	for i := range s.window.steps {
		if next := &s.window.steps[i]; next.unsure {
			unsure = append(unsure, next)
		}
	}
	query := reader.Query{Read: s.read, Homes: true, Via: s.plan.via.target}
	for some := range slices.Chunk(unsure, reader.LookupBatch) {
		keys := make([]string, len(some))
		for i, next := range some {
			keys[i] = next.Key
		}
		found, err := s.e.reader.Lookup(s.ctx, keys, query)
		if err != nil {
			return err
		}
		for i, next := range some {
			if found[i].Home {
				if _, err := s.e.stands(&s.plan, &found[i], routing.ReadHome); err != nil {
					return err
				}
				next.Cells = found[i].Cells
			}
		}
	}
	return nil
}

// askSource starts the read of the window's dirty rows.
func (s *scan) askSource() (err error) {
	w := &s.window
	var keys []string
	for _, next := range w.steps {
		if next.fromSource {
			keys = append(keys, next.Key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	read := bt.Read{Ranges: bt.Points(keys), Filter: s.read.Filter, Reversed: s.read.Reversed, Stats: s.read.Stats}
	read.Keep = true
	if s.e.mapper.Hides() {
		if w.local, err = s.e.mapper.Compile(s.read.Filter); err != nil {
			return err
		}
		read.Filter = nil
	}
	w.last = keys[len(keys)-1]
	w.source = s.plan.via.source.Scan(s.ctx, read)
	return nil
}

// windowSize keeps to the rows that the caller's limit has room for, unless dirty rows keep turning out empty.
func (s *scan) windowSize() int {
	if s.read.Page <= 0 {
		return windowRows
	}
	return int(min(windowRows, max(s.read.Page-s.returned, int64(s.dirtyEmpty))))
}

// fromSource returns the window's next dirty row, without what the target would leave out.
func (s *scan) fromSource(key string) (found row.Row, err error) {
	w := &s.window
	if w.head.Key == "" {
		w.head, err = w.source.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return row.Row{}, err
		}
	}
	if w.head.Key != key {
		return row.Row{Key: key}, nil
	}
	found = w.head
	w.head = row.Row{}
	if key == w.last { // the request's statistics come at its end
		found.Cells = slices.Clone(found.Cells)
		if _, err := w.source.Next(); err != nil && !errors.Is(err, io.EOF) {
			return row.Row{}, err
		}
	}
	switch {
	case s.e.mapper.Rules.Key(key):
		found.Cells = nil
	case s.e.mapper.Hides():
		found.Cells = s.e.mapper.Visible(found)
	}
	return filtered(found, w.local)
}

// buffered reports whether the next step is at hand. The window must have one.
func (w *window) buffered() bool {
	return !w.steps[0].fromSource || w.head.Key != "" || w.source.Buffered()
}

func (w *window) close() {
	if w.source != nil {
		w.source.Close()
	}
	*w = window{}
}

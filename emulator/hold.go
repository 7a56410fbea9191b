package emulator

import "sync"

// Hold parks one call, so that a test can force an ordering without sleeping.
type Hold struct {
	match    Match
	reply    bool // park after applying rather than before
	arrived  chan struct{}
	released chan struct{}
	done     chan struct{}
	release  func()
}

// Hold parks the next matching request before it is applied. On Release it is
// applied, even if its caller has given up meanwhile.
func (s *Server) Hold(m Match) *Hold { return s.addHold(m, false) }

// HoldReply applies the next matching request and parks its reply. For
// ReadRows, the first message has been read by then, and later ones have not.
func (s *Server) HoldReply(m Match) *Hold { return s.addHold(m, true) }

func (s *Server) addHold(m Match, reply bool) *Hold {
	h := &Hold{
		match: m, reply: reply, arrived: make(chan struct{}), released: make(chan struct{}), done: make(chan struct{}),
	}
	h.release = sync.OnceFunc(func() { close(h.released) })
	s.rules.addHold(h)
	return h
}

// Arrived is closed once a call is parked.
func (h *Hold) Arrived() <-chan struct{} { return h.arrived }

// Release lets the call go on. It may be called more than once, and before the
// call arrives, which then passes straight through.
func (h *Hold) Release() { h.release() }

// Done is closed once the parked call has been released and applied, or
// dropped because the server closed.
func (h *Hold) Done() <-chan struct{} { return h.done }

// around runs apply with the hold before or after it. It gives up when closed is.
func (h *Hold) around(apply func() outcome, closed <-chan struct{}) outcome {
	defer close(h.done)
	var out outcome
	if h.reply {
		out = apply()
	}
	close(h.arrived)
	select {
	case <-h.released:
	case <-closed:
	}
	switch {
	case !isDone(h.released):
		return outcome{err: errClosed}
	case h.reply:
		return out
	default:
		return apply()
	}
}

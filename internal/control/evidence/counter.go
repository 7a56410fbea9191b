package evidence

import (
	"sync"
	"sync/atomic"
)

// Counter takes the evidence about one subject, until the next flush collects it. A proxy has one for each
// tenant that it has served, so it is kept small.
type Counter struct {
	recorder *Recorder
	subject  subject
	// ShadowedAt is the poll in which a read was last picked for comparison.
	ShadowedAt atomic.Int64
	// first is the least number of reads that the fleet has picked as the first of this window.
	first     atomic.Int64
	window    atomic.Int64
	stopWrite atomic.Int64 // requests
	listed    atomic.Bool  // in recorder.changed

	mu   sync.Mutex
	news *Tally // nil if there is none
}

// open starts the counts afresh if window is a later one.
func (c *Counter) open(window int64) {
	if window <= c.window.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if window <= c.window.Load() {
		return
	}
	if c.news != nil {
		*c.news = c.news.in(window)
	}
	c.first.Store(0)
	c.window.Store(window)
}

// Record adds to the news. The tally that change is given holds only what the next flush will collect.
func (c *Counter) Record(change func(*Tally)) {
	c.mu.Lock()
	if c.news == nil {
		c.news = &Tally{Window: c.window.Load()}
	}
	change(c.news)
	c.mu.Unlock()
	c.list()
}

// Report is Record for a finding that may shut a gate, and so must not be lost.
func (c *Counter) Report(change func(*Tally)) {
	c.Record(change)
	c.recorder.findings.Add(1)
}

// ServedAtStopWrite counts a request without taking a lock, as a migration may spend months at that stage.
func (c *Counter) ServedAtStopWrite() {
	c.stopWrite.Add(1)
	c.list()
}

func (c *Counter) list() {
	if c.listed.Load() || c.listed.Swap(true) {
		return
	}
	c.recorder.mu.Lock()
	defer c.recorder.mu.Unlock()
	c.recorder.changed = append(c.recorder.changed, c)
}

// collect takes the news. Whatever comes too late for it lists the counter again.
func (c *Counter) collect() Tally {
	c.listed.Store(false)
	c.mu.Lock()
	defer c.mu.Unlock()
	news := Tally{Window: c.window.Load()}
	if c.news != nil {
		news = *c.news
	}
	c.news = nil
	news.StopWrite.Requests += c.stopWrite.Swap(0)
	return news
}

package evidence

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// perWrite bounds the tenants in one write to the control table.
const perWrite = 1000

// Recorder gathers one proxy's evidence and publishes it. It is safe for concurrent use.
type Recorder struct {
	control *control.Control
	member  string
	table   Counter
	tenants sync.Map // by logged name, a *Counter

	mu      sync.Mutex
	changed []*Counter

	// findings counts the calls of Report, and reported those that a flush has published.
	findings, reported atomic.Int64
	unreported         atomic.Bool
	ending             atomic.Bool

	flushing chan struct{} // held while flushing; guards the rest
	stamp    time.Time
	interval time.Time // the one that series covers
	series   Counts
	unsent   bool // series has changed
	sentAt   time.Time
}

// Counter is the evidence about one tenant.
type Counter struct {
	recorder *Recorder
	column   string
	// Shadowed counts the reads picked for comparison in this window, and ShadowedAt is the poll in
	// which the last was.
	Shadowed, ShadowedAt atomic.Int64
	window               atomic.Int64

	mu     sync.Mutex
	tally  Tally
	sent   Counts // what the series has been told of
	listed bool   // in recorder.changed
}

// NewRecorder returns a recorder that publishes as the member of that id. With no control table it
// publishes nothing.
func NewRecorder(c *control.Control, member string) *Recorder {
	r := &Recorder{control: c, member: member, flushing: make(chan struct{}, 1)}
	r.table.recorder = r
	r.table.column = tableColumn
	return r
}

// Table returns the counter for what concerns no one tenant.
func (r *Recorder) Table() *Counter { return &r.table }

// For returns a tenant's counter, and starts its counts afresh if state has opened a later window.
func (r *Recorder) For(state *log.State, tenant string) *Counter {
	logged := state.LoggedAs(tenant)
	found, ok := r.tenants.Load(logged)
	if !ok {
		found, _ = r.tenants.LoadOrStore(logged, &Counter{recorder: r, column: columnOf(logged)})
	}
	c := found.(*Counter)
	if window := state.Of(logged).ShadowSeq; window > c.window.Load() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if window > c.tally.Window {
			c.tally.Window = window
			c.tally.Counts = Counts{}
			c.sent = Counts{}
			c.Shadowed.Store(0)
			c.window.Store(window)
		}
	}
	return c
}

// Record changes the tally, to be published by the next flush.
func (c *Counter) Record(change func(*Tally)) {
	c.mu.Lock()
	change(&c.tally)
	listed := c.listed
	c.listed = true
	c.mu.Unlock()
	if !listed {
		c.recorder.mu.Lock()
		c.recorder.changed = append(c.recorder.changed, c)
		c.recorder.mu.Unlock()
	}
}

// Report is Record for a finding that may shut a gate, and so must not be lost.
func (c *Counter) Report(change func(*Tally)) {
	c.Record(change)
	c.recorder.findings.Add(1)
}

// Unreported reports whether a flush has failed to publish a finding, and none has done so since.
func (r *Recorder) Unreported() bool { return r.unreported.Load() }

// Flush publishes what has changed: one write for each thousand tenants, and now and then one for the series.
// What fails is published by a later flush.
func (r *Recorder) Flush(ctx context.Context) error {
	if r.control == nil {
		return nil
	}
	findings := r.findings.Load()
	err := r.flush(ctx)
	if err == nil {
		r.reported.Store(findings)
	}
	r.unreported.Store(r.reported.Load() < findings)
	return err
}

func (r *Recorder) flush(ctx context.Context) error {
	select {
	case r.flushing <- struct{}{}:
		defer func() { <-r.flushing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	cfg := r.control.Config()
	now := cfg.Now()
	if least := r.stamp.Add(time.Millisecond); now.Before(least) {
		now = least
	}
	r.stamp = now
	if point := now.Truncate(interval.SeriesPoint(cfg.LiveTiming())); !point.Equal(r.interval) {
		_ = r.sendSeries(ctx) // the series is only for people to look at
		r.interval = point
		r.series = Counts{}
		r.unsent = false
	}
	r.mu.Lock()
	changed := r.changed
	r.changed = nil
	r.mu.Unlock()
	for len(changed) > 0 {
		n := min(len(changed), perWrite)
		if err := r.control.Publish(ctx, r.reports(changed[:n])...); err != nil {
			for _, c := range changed[:n] {
				c.Record(func(*Tally) {})
			}
			r.mu.Lock()
			r.changed = append(r.changed, changed[n:]...)
			r.mu.Unlock()
			return err
		}
		changed = changed[n:]
	}
	if now.Sub(r.sentAt) >= seriesPolls*cfg.LiveTiming().Poll || r.ending.Load() {
		_ = r.sendSeries(ctx)
	}
	return nil
}

// seriesPolls is how many polls pass between two writes of the series.
const seriesPolls = 20

// End makes every later flush publish the series too.
func (r *Recorder) End() { r.ending.Store(true) }

func (r *Recorder) sendSeries(ctx context.Context) error {
	if !r.unsent {
		return nil
	}
	r.sentAt = r.stamp
	key := intervalKey(seriesPrefix, r.interval) + "/" + r.member
	err := r.control.Publish(ctx, control.Report{Key: key, Time: r.stamp, Value: encode(Tally{Counts: r.series})})
	r.unsent = err != nil
	return err
}

func (r *Recorder) reports(counters []*Counter) []control.Report {
	reports := make([]control.Report, len(counters))
	for i, c := range counters {
		c.mu.Lock()
		reports[i] = control.Report{Key: tallyPrefix + r.member, Column: c.column, Time: r.stamp, Value: encode(c.tally)}
		news := c.tally.Plus(c.sent, -1)
		c.sent = c.tally.Plus(Counts{}, 1)
		c.listed = false
		c.mu.Unlock()
		r.series = r.series.Plus(news, 1)
		r.unsent = true
	}
	return reports
}

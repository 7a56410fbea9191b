package evidence

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Recorder gathers one proxy's evidence and publishes it. It is safe for concurrent use.
type Recorder struct {
	control *control.Control
	table   Counter
	tenants sync.Map // by logged name, a *Counter
	census  census

	mu      sync.Mutex
	changed []*Counter

	// findings counts the calls of Report, and reported those that are known to be published.
	findings, reported atomic.Int64
	unreported         atomic.Bool
	ending             atomic.Bool

	flushing chan struct{} // held while flushing; guards the rest
	view     *control.View // the latest that a flush was given
	stamp    time.Time
	sums     *sumWriter
	pulse    pulseWriter
	series   seriesWriter
	ownRow   ownRow
}

// NewRecorder returns a recorder that publishes as the member of that id. With no control table it
// publishes nothing.
func NewRecorder(c *control.Control, member string) *Recorder {
	r := &Recorder{
		control: c, flushing: make(chan struct{}, 1), sums: newSumWriter(c),
		pulse:  pulseWriter{control: c, member: member, counts: map[subjectID]Counts{}},
		series: seriesWriter{control: c, member: member},
		ownRow: ownRow{control: c, key: tallyPrefix + member, columns: map[string]*ownColumn{}},
	}
	r.table.recorder = r
	r.table.subject = subjectOf(tableColumn)
	return r
}

// Table returns the counter for what concerns no one tenant.
func (r *Recorder) Table() *Counter { return &r.table }

// For returns a tenant's counter, and starts its counts afresh if state has opened a later window.
func (r *Recorder) For(state *log.State, tenant string) *Counter {
	c := r.Lasting(state, tenant)
	c.open(state.Of(tenant).ShadowSeq)
	return c
}

// Lasting is a cheaper [Recorder.For], for what no window voids.
func (r *Recorder) Lasting(state *log.State, tenant string) *Counter {
	logged := state.LoggedAs(tenant)
	found, ok := r.tenants.Load(logged)
	if !ok {
		c := &Counter{recorder: r, subject: subjectOf(columnOf(logged))}
		found, _ = r.tenants.LoadOrStore(c.subject.name[len(tenantColumn):], c) // logged may be part of a long key
	}
	return found.(*Counter)
}

// Unreported reports whether a gate may be open for want of a finding that a flush has failed to publish.
func (r *Recorder) Unreported() bool { return r.unreported.Load() }

// End makes every later flush publish all that there is.
func (r *Recorder) End() { r.ending.Store(true) }

// Flush publishes what is due, by the member's latest view. Call it once a poll. What fails is published by a
// later flush.
func (r *Recorder) Flush(ctx context.Context, view *control.View) error {
	return r.flush(ctx, view, withinBudget)
}

// FlushBeforeAck is [Recorder.Flush], but succeeds only when all that may shut a gate has been published.
func (r *Recorder) FlushBeforeAck(ctx context.Context, view *control.View) error {
	return r.flush(ctx, view, allBadNews)
}

func (r *Recorder) flush(ctx context.Context, view *control.View, required scope) error {
	if r.control == nil {
		return nil
	}
	findings := r.findings.Load()
	select {
	case r.flushing <- struct{}{}:
		defer func() { <-r.flushing }()
	case <-ctx.Done():
		if r.reported.Load() < findings {
			r.unreported.Store(true)
		}
		return ctx.Err()
	}
	if r.ending.Load() {
		required = everything
	}
	r.follow(view)
	r.collect()
	err := r.publish(ctx, required)

	owed, urgently := r.sums.owes()
	owed = owed || r.ownRow.owesFinding()
	if !owed {
		r.reported.Store(max(findings, r.reported.Load()))
	}
	r.unreported.Store(urgently || (owed && err != nil))
	return err
}

// follow takes up a view unless it has had a later one, and moves the stamp on.
func (r *Recorder) follow(view *control.View) {
	if r.view == nil || view.Seq > r.view.Seq {
		r.table.open(latestWindow(view.State))
		clear(r.sums.told)
	}
	if r.view == nil || view.Seq >= r.view.Seq {
		r.view = view
	}
	now := r.control.Config().Now()
	if least := r.stamp.Add(time.Millisecond); now.Before(least) {
		now = least
	}
	r.stamp = now
}

func (r *Recorder) summed() bool { return r.view.Protocol >= log.Protocol3 }

// collect passes the counters' news to the writers.
func (r *Recorder) collect() {
	r.mu.Lock()
	changed := r.changed
	r.changed = nil
	r.mu.Unlock()
	if r.summed() {
		r.ownRow.handOver(r.sums)
	}
	for _, c := range changed {
		news := c.collect()
		r.series.add(news.Counts, r.stamp)
		logged, isTenant := strings.CutPrefix(c.subject.name, tenantColumn)
		switched := isTenant && r.view.Rung(logged) == tenants.RungSwitchRead
		if switched {
			news.switched = news.Mismatched()
		}
		if !r.summed() {
			r.ownRow.add(c.subject, news)
			continue
		}
		r.sums.add(c.subject, news)
		if switched {
			r.pulse.add(c.subject.id, news.Counts)
		}
	}
}

func (r *Recorder) publish(ctx context.Context, required scope) (err error) {
	last := required == everything
	if !r.summed() {
		if err = r.ownRow.flush(ctx, r.view, r.stamp); err == nil {
			r.series.flush(ctx, r.stamp, false, last)
		}
		return err
	}
	err = r.sums.flush(ctx, required)
	for i := range r.sums.rows {
		r.census.rows[i].behind.Store(r.sums.rows[i].behind())
	}
	r.pulse.flush(ctx, r.stamp)
	if err != nil {
		return err
	}
	r.series.flush(ctx, r.stamp, true, last)
	if required == withinBudget {
		r.census.refresh(ctx, r.control)
	}
	return nil
}

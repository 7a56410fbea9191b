package job

import (
	"context"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/jobs"
)

const (
	// Under a rate, a batch is at most this much of a second's worth, and so is the credit that a
	// process can save up.
	batchSeconds = 0.1

	// A batch is slow if it takes slowFactor times the usual, and at least slowFloor.
	slowFactor = 3
	slowFloor  = 250 * time.Millisecond
	// maxRest is the longest that a worker rests, as a multiple of the time that its batches take.
	maxRest = 16
)

// activity is what a batch spent its time on.
type activity int

const (
	reading activity = iota
	writing
)

// pacer applies the brakes to all the workers of a process.
//
// Rates are kept as debts: a batch may go once the earlier ones are paid for. Unlike a reservation,
// a debt is paid off at whatever the rate has become.
type pacer struct {
	timing            config.Timing
	maxRows, maxBytes int
	cold              bool
	began             time.Time
	tablets           int // of the target, for the ramp; set before any batch

	mu      sync.Mutex
	paused  bool
	share   jobs.Rate // this process's share of the job's rate
	flow    flowControl
	rate    jobs.Rate // the lower of the two
	owed    jobs.Rate
	paidAt  time.Time
	total   float64 // bytes let through
	usual   [2]time.Duration
	restFor float64 // times the usual batch
}

func newPacer(spec Spec, timing config.Timing) *pacer {
	return &pacer{
		timing: timing, maxRows: spec.BatchRows, maxBytes: spec.BatchBytes,
		cold: spec.ramps(), began: time.Now(), paidAt: time.Now(),
	}
}

// set gives the job's rate and this process's share of it.
func (p *pacer) set(paused bool, rate jobs.Rate, share float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pay()
	if p.cold && p.total > coldBytes*share {
		rate.Bytes = lowest(rate.Bytes, rampRate(p.tablets, time.Since(p.began), p.timing.Lease))
	}
	p.paused = paused
	p.share = jobs.Rate{Rows: rate.Rows * share, Bytes: rate.Bytes * share}
	p.applyLimits()
}

// advise takes the service's answer to a batch.
func (p *pacer) advise(limit bt.RateLimit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pay()
	p.flow.advise(limit)
	p.applyLimits()
}

func (p *pacer) applyLimits() {
	p.rate = jobs.Rate{Rows: lowest(p.share.Rows, p.flow.ceiling), Bytes: p.share.Bytes}
	if p.rate.Rows == 0 {
		p.owed.Rows = 0
	}
}

func (p *pacer) pay() {
	now := time.Now()
	pay := func(owed, rate float64) float64 {
		if rate == 0 {
			return 0
		}
		return max(owed-rate*now.Sub(p.paidAt).Seconds(), -rate*batchSeconds)
	}
	p.owed = jobs.Rate{Rows: pay(p.owed.Rows, p.rate.Rows), Bytes: pay(p.owed.Bytes, p.rate.Bytes)}
	p.paidAt = now
}

func (p *pacer) batch() (rows, bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := func(most int, rate float64) int { return max(1, int(lowest(float64(most), rate*batchSeconds))) }
	return limit(p.maxRows, p.rate.Rows), limit(p.maxBytes, p.rate.Bytes)
}

// wait returns when a batch may go.
func (p *pacer) wait(ctx context.Context, rows, bytes int) error {
	for pause := p.rest(); ; {
		if err := bt.Sleep(ctx, pause); err != nil {
			return err
		}
		pause = p.take(rows, bytes)
		if pause == 0 {
			return nil
		}
	}
}

// take charges for a batch, or returns how long to wait before asking again.
func (p *pacer) take(rows, bytes int) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pay()
	seconds := 0.0
	if p.owed.Rows > 0 {
		seconds = p.owed.Rows / p.rate.Rows
	}
	if p.owed.Bytes > 0 {
		seconds = max(seconds, p.owed.Bytes/p.rate.Bytes)
	}
	switch {
	case p.paused || seconds > p.timing.Poll.Seconds():
		return p.timing.Poll
	case seconds > 0:
		return time.Duration(seconds*float64(time.Second)) + time.Microsecond
	}
	p.owed.Rows += float64(rows)
	p.owed.Bytes += float64(bytes)
	p.total += float64(bytes)
	p.flow.rows += float64(rows)
	return 0
}

// rest is the pause after each batch while a table is struggling.
func (p *pacer) rest() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return min(time.Duration(p.restFor*float64(max(p.usual[reading], p.usual[writing]))), p.timing.WriteTimeout)
}

// observe doubles the rest after a batch that was slow or refused, and shortens it after any other.
// The usual time follows slowly, so a table that stays slower becomes the norm.
func (p *pacer) observe(what activity, took time.Duration, refused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	usual := &p.usual[what]
	if *usual == 0 {
		*usual = took
	}
	if refused || took > max(slowFloor, *usual*slowFactor) {
		p.restFor = min(maxRest, max(1, 2*p.restFor))
	} else {
		p.restFor *= 0.9
		if p.restFor < 0.05 {
			p.restFor = 0
		}
	}
	*usual += (took - *usual) / 128
}

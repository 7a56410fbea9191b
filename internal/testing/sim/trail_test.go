package sim

import (
	"cmp"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// trail says, by row, when the calls that could have made a request's writes landed. It travels in
// the request's context, and is guarded by world.tables.
type trail map[string]landings

type trailKey struct{}

type landings struct {
	span
	// Of the call that was sent last, which is the one that makes the write unless it changes nothing.
	sent, landed time.Duration
}

// leaveTrail notes that c has just written to keys, or to the target rows that hold them.
func (w *world) leaveTrail(c *call, keys []string) {
	t, ok := c.ctx.Value(trailKey{}).(trail)
	for _, key := range keys {
		if !ok || (c.table == testbed.Target && !w.watch.stopped[key[:1]]) {
			continue
		}
		l := t[key]
		l.from, l.to = cmp.Or(l.from, w.now()), w.now()
		if c.sent >= l.sent {
			l.sent, l.landed = c.sent, w.now()
		}
		t[key] = l
		if c.table == testbed.Target && w.layout == "pack" {
			w.swaps = append(w.swaps, swap{c.p, key, c.sent, w.now()})
		}
	}
}

// swap is a write to a packed row. It may carry other requests that were waiting in its proxy.
type swap struct {
	by           *process
	key          string
	sent, landed time.Duration
}

// carried returns when the swaps that could have carried wr landed, if there were any.
func (w *world) carried(wr write) (s span, found bool) {
	for _, sw := range w.swaps {
		if sw.by == wr.by && sw.key == wr.key && sw.sent >= wr.began && sw.sent <= wr.ended {
			s.from, s.to, found = cmp.Or(s.from, sw.landed), sw.landed, true
		}
	}
	return s, found
}

// lastSwapDuring returns when the last swap landed that wr could have gone with and succeeded, or else when wr began.
func (w *world) lastSwapDuring(wr write) time.Duration {
	last := wr.began
	for _, sw := range w.swaps {
		if sw.by == wr.by && sw.key == wr.key && sw.sent >= wr.began && sw.landed < wr.ended {
			last = sw.landed
		}
	}
	return last
}

// write is one row's part in a request that has returned.
type write struct {
	by           *process
	key          string
	step         step
	began, ended time.Duration
	trail        trail
}

// recordWrites runs once nothing can land any more. A write that failed may have taken effect only
// while its calls were landing, which is stricter than leaving it open for good.
func (w *world) recordWrites() {
	for _, wr := range w.writes {
		l, landed := wr.trail[wr.key]
		allowed, likely := span{wr.began, wr.ended}, span{l.landed, l.landed}
		// A write may go with another's swap, also after a call of its own.
		mayRide := w.layout == "pack"
		switch {
		case wr.step.unknown && !landed:
			allowed, landed = w.carried(wr)
			if !landed {
				continue
			}
			likely = allowed
		case wr.step.unknown && mayRide:
			rides, _ := w.carried(wr)
			allowed = span{l.from, max(l.to, rides.to)}
			likely = allowed
		case wr.step.unknown:
			allowed = l.span
		case mayRide && landed && l.landed <= wr.ended:
			likely.to = wr.ended
		case mayRide:
			likely = span{w.lastSwapDuring(wr), wr.ended}
		case !landed || l.landed > wr.ended:
			likely = allowed
		}
		w.add(wr.key, wr.step, allowed, likely)
	}
}

package dualwrite

import (
	"context"
	"sync/atomic"
	"time"
)

// health keeps a sick target from slowing requests that can do without it. After a few failures in
// a row only one request in a while tries the target, until one succeeds.
type health struct {
	failures atomic.Int32
	retryAt  atomic.Int64 // Unix nanoseconds
}

const sickAfter = 3

// worthTrying reports whether this request should try the target.
func (h *health) worthTrying(every time.Duration) bool {
	if h.failures.Load() < sickAfter {
		return true
	}
	now, at := time.Now(), h.retryAt.Load()
	return now.UnixNano() >= at && h.retryAt.CompareAndSwap(at, now.Add(every).UnixNano())
}

func (h *health) record(ok bool) {
	switch n := h.failures.Load(); {
	case ok && n != 0:
		h.failures.Store(0)
	case !ok && n < sickAfter:
		h.failures.Add(1)
	}
}

// How long a request that can do without the target waits for it.
const (
	intentPatience = 100 * time.Millisecond
	readPatience   = time.Second
)

// patience shortens most so that the caller's own deadline leaves time for the way round.
func (e *engine) patience(ctx context.Context, most time.Duration) time.Duration {
	most = min(most, e.Config.Timing.WriteTimeout/3)
	if deadline, ok := ctx.Deadline(); ok {
		most = min(most, time.Until(deadline)/3)
	}
	return max(most, time.Millisecond)
}

package routing

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
)

// Health keeps a sick target from slowing requests that can do without it. After a few failures in
// a row only one request in two polls tries the target, until one succeeds.
type Health struct {
	failures atomic.Int32
	retryAt  atomic.Int64 // Unix nanoseconds
}

const sickAfter = 3

// WorthTrying reports whether this request should try the target.
func (h *Health) WorthTrying(timing config.Timing) bool {
	if h.failures.Load() < sickAfter {
		return true
	}
	now, at := time.Now(), h.retryAt.Load()
	return now.UnixNano() >= at && h.retryAt.CompareAndSwap(at, now.Add(interval.SickProbe(timing)).UnixNano())
}

// Record notes whether the target served a request.
func (h *Health) Record(ok bool) {
	switch n := h.failures.Load(); {
	case ok && n != 0:
		h.failures.Store(0)
	case !ok && n < sickAfter:
		h.failures.Add(1)
	}
}

// How long a request that can do without the target waits for it.
const (
	IntentPatience = 100 * time.Millisecond
	ReadPatience   = time.Second
)

// Patience shortens most so that the caller's own deadline leaves time for the way round.
func Patience(ctx context.Context, timing config.Timing, most time.Duration) time.Duration {
	most = min(most, timing.WriteTimeout/3)
	if deadline, ok := ctx.Deadline(); ok {
		most = min(most, time.Until(deadline)/3)
	}
	return max(most, time.Millisecond)
}

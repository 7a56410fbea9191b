package routing

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
)

// Health keeps a sick target from slowing requests that can do without it. After a few failures in a row, only one
// of a tenant's requests in two polls tries the target, until one succeeds.
//
// One tablet may be sick alone, so other tenants are left as they are. Only a run of failures across many of them
// does the same for all. The zero Health is ready for use.
type Health struct {
	troubled atomic.Bool // a failure is on record

	mu       sync.Mutex
	byTenant map[string]*failureRun
	whole    failureRun
}

// failureRun is the failures since the last success.
type failureRun struct {
	failures int
	retryAt  time.Time
}

const (
	tenantSickAfter = 3
	wholeSickAfter  = 16
	// maxTroubled bounds the tenants whose failures are on record.
	maxTroubled = 4096
)

// WorthTrying reports whether a request should try the target. One that spans tenants has the tenant "".
func (h *Health) WorthTrying(timing config.Timing, tenant string) bool {
	if !h.troubled.Load() {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	own := h.byTenant[tenant]
	ownSick := own != nil && own.failures >= tenantSickAfter
	wholeSick := h.whole.failures >= wholeSickAfter
	if (ownSick && now.Before(own.retryAt)) || (wholeSick && now.Before(h.whole.retryAt)) {
		return false
	}
	next := now.Add(interval.SickProbe(timing))
	if ownSick {
		own.retryAt = next
	}
	if wholeSick {
		h.whole.retryAt = next
	}
	return true
}

// Served notes that the target served a tenant's request.
func (h *Health) Served(tenant string) {
	if !h.troubled.Load() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.byTenant, tenant)
	h.whole = failureRun{}
	h.troubled.Store(len(h.byTenant) > 0)
}

// Failed notes that the target failed one request, which concerned these distinct tenants.
func (h *Health) Failed(tenants ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byTenant == nil || len(h.byTenant) >= maxTroubled {
		h.byTenant = map[string]*failureRun{}
	}
	news := false // the failures of a tenant that is known to be sick say nothing of the others
	for _, tenant := range tenants {
		own := h.byTenant[tenant]
		if own == nil {
			own = &failureRun{}
			h.byTenant[tenant] = own
		}
		if own.failures < tenantSickAfter {
			own.failures++
			news = true
		}
	}
	if news {
		h.whole.failures++
		h.troubled.Store(true)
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

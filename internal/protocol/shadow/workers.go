package shadow

import (
	"context"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
)

const (
	workers = 4
	// maxStalled bounds the comparisons that have given up their worker.
	maxStalled = 64
)

// stalls holds the tenants that have a comparison which seems to hang. Those that span tenants have the tenant "".
type stalls struct {
	mu       sync.Mutex
	byTenant map[string]int
	all      int
}

// work compares one read after another. It leaves a comparison that stalls to end by itself, and passes over the reads
// of a tenant that has several such. So one sick tablet does not cost the other tenants their evidence.
func (s *Shadow) work(ctx context.Context) {
	for {
		select {
		case req := <-s.queue:
			if !s.stalls.several(req.tenant) {
				s.compareUnlessStalled(ctx, req)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (s *Shadow) compareUnlessStalled(ctx context.Context, req request) {
	done := make(chan struct{})
	s.running.Go(func() {
		defer close(done)
		s.compare(ctx, req)
	})
	patience := time.NewTimer(interval.Stalled(s.cfg.LiveTiming()))
	defer patience.Stop()
	select {
	case <-done:
		return
	case <-patience.C:
	}
	if !s.stalls.add(req.tenant) {
		<-done
		return
	}
	s.running.Go(func() {
		<-done
		s.stalls.remove(req.tenant)
	})
}

func (s *stalls) several(tenant string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byTenant[tenant] >= workers
}

// add reports whether there was room for another.
func (s *stalls) add(tenant string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all == maxStalled {
		return false
	}
	if s.byTenant == nil {
		s.byTenant = map[string]int{}
	}
	s.byTenant[tenant]++
	s.all++
	return true
}

func (s *stalls) remove(tenant string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all--
	s.byTenant[tenant]--
	if s.byTenant[tenant] == 0 {
		delete(s.byTenant, tenant)
	}
}

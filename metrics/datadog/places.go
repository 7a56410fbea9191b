package datadog

import (
	"maps"
	"strings"
	"sync"
	"time"
)

const (
	tenantIdle = 10 * time.Minute
	sweepEvery = time.Minute // keeps tenants beyond the cap from scanning the places on every call
)

// places decides which tenants have a tag of their own. An active tenant is never displaced, as
// taking turns would give every tenant a series and defeat the cap.
type places struct {
	limit int

	mu    sync.Mutex
	held  map[string]*place // by tenant; at most limit
	swept time.Time
}

type place struct {
	tag  string
	seen time.Time
}

func newPlaces(limit int) *places {
	return &places{limit: limit, held: map[string]*place{}}
}

func (p *places) tag(tenant string) string {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if held := p.held[tenant]; held != nil {
		held.seen = now
		return held.tag
	}
	if now.Sub(p.swept) >= sweepEvery {
		p.swept = now
		maps.DeleteFunc(p.held, func(_ string, held *place) bool { return now.Sub(held.seen) >= tenantIdle })
	}
	if len(p.held) >= p.limit {
		return otherTag
	}
	tag := tenantTag(tenant)
	p.held[strings.Clone(tenant)] = &place{tag: tag, seen: now} // the name may be a slice of a row key
	return tag
}

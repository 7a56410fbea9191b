package observe

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/metrics"
)

// Sink fits one proxy's measurements into a fleet's. It names the proxy on its gauges, or those of a host's pods
// would overwrite each other. And it holds the proxy to its share of the series that may name a tenant, which are
// billed for every host.
type Sink struct {
	metrics.Sink
	member metrics.Tag
	budget int // of the whole fleet

	mu      sync.Mutex
	share   int                  // of this proxy
	series  map[string]time.Time // when each was last counted
	expired time.Time
}

// NewSink returns a sink that names no tenant until it is told the fleet's size.
func NewSink(to metrics.Sink, member string, tenantSeries int) *Sink {
	return &Sink{
		Sink: to, member: metrics.Tag{Key: metrics.TagMember, Value: member}, budget: tenantSeries,
		series: map[string]time.Time{},
	}
}

// NamesTenants reports whether the fleet's size matters.
func (s *Sink) NamesTenants() bool {
	_, discards := s.Sink.(metrics.Discard)
	return s.budget > 0 && !discards
}

// ShareAmong sets how many proxies share the series.
func (s *Sink) ShareAmong(proxies int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.share = s.budget / max(1, proxies)
	if len(s.series) > s.share {
		clear(s.series)
	}
}

// Gauge implements [metrics.Sink].
func (s *Sink) Gauge(name string, value float64, tags ...metrics.Tag) {
	s.Sink.Gauge(name, value, append(slices.Clip(tags), s.member)...)
}

// Count implements [metrics.Sink]. A count that gets no series of its own is made without its tenant.
func (s *Sink) Count(name string, n int64, tags ...metrics.Tag) {
	i := slices.IndexFunc(tags, func(tag metrics.Tag) bool { return tag.Key == metrics.TagTenant })
	if i >= 0 && !s.admit(name, tags) {
		tags = slices.Concat(tags[:i], tags[i+1:])
	}
	s.Sink.Count(name, n, tags...)
}

// admit never displaces a series that is in use, as taking turns would give every tenant one.
func (s *Sink) admit(name string, tags []metrics.Tag) bool {
	parts := []string{name}
	for _, tag := range tags {
		parts = append(parts, tag.Value)
	}
	id, now := strings.Join(parts, "\x00"), time.Now()

	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.expired) >= time.Minute {
		s.expired = now
		maps.DeleteFunc(s.series, func(_ string, last time.Time) bool { return now.Sub(last) >= metrics.TenantTagLife })
	}
	limit := s.share
	if name == metrics.ShadowCompared { // good news is plentiful, and must leave room for bad
		limit /= 2
	}
	if _, known := s.series[id]; !known && len(s.series) >= limit {
		return false
	}
	s.series[id] = now
	return true
}

// Package otel gives btmigrate's metrics to OpenTelemetry, and so to Prometheus or any collector.
package otel

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/metrics"
)

const (
	// Events is the name of the counter that stands in for events.
	Events = "btmigrate.events"

	// A gauge is no longer reported once it has not been set for gaugeLife, so that what has stopped looks stopped.
	gaugeLife   = 2 * time.Minute
	maxTagBytes = 200
)

// buckets are a timing's, in seconds. The library's own suit milliseconds.
var buckets = []float64{.001, .002, .003, .005, .0075, .01, .015, .025, .05, .1, .25, .5, 1, 2.5, 10}

// Sink is a [metrics.Sink] for OpenTelemetry. Counts are counters, and timings histograms in seconds. It is safe
// for concurrent use.
type Sink struct {
	meter metric.Meter

	mu      sync.Mutex
	series  map[string]map[attribute.Distinct]*series // by name
	timings map[string]metric.Float64Histogram
}

// series is a count or gauge with one set of tags. The sink keeps these itself, as the library never forgets one.
type series struct {
	tags    attribute.Set
	value   float64
	expires time.Time // zero for never
}

var _ metrics.Sink = (*Sink)(nil)

// New returns a sink that records through provider, which stays the caller's to shut down.
func New(provider metric.MeterProvider) *Sink {
	return &Sink{
		meter:   provider.Meter("github.com/btmigrate/btmigrate"),
		series:  map[string]map[attribute.Distinct]*series{},
		timings: map[string]metric.Float64Histogram{},
	}
}

// Count implements [metrics.Sink]. A tenant's count is dropped when it has not grown for [metrics.TenantTagLife].
func (s *Sink) Count(name string, n int64, tags ...metrics.Tag) {
	isNew := s.update(name, tags, func(count *series) {
		count.value += float64(n)
		if count.tags.HasValue(metrics.TagTenant) {
			count.expires = time.Now().Add(metrics.TenantTagLife)
		}
	})
	if isNew {
		_, _ = s.meter.Float64ObservableCounter(name, s.reporter(name)) // fails only for a malformed name
	}
}

// Gauge implements [metrics.Sink].
func (s *Sink) Gauge(name string, value float64, tags ...metrics.Tag) {
	isNew := s.update(name, tags, func(gauge *series) {
		gauge.value = value
		gauge.expires = time.Now().Add(gaugeLife)
	})
	if isNew {
		_, _ = s.meter.Float64ObservableGauge(name, s.reporter(name)) // fails only for a malformed name
	}
}

// update changes a series, and reports whether it is the first of its name.
func (s *Sink) update(name string, tags []metrics.Tag, change func(*series)) (isNew bool) {
	set := attributes(tags)
	s.mu.Lock()
	defer s.mu.Unlock()
	isNew = s.series[name] == nil
	if isNew {
		s.series[name] = map[attribute.Distinct]*series{}
	}
	found := s.series[name][set.Equivalent()]
	if found == nil {
		s.expire(name) // so that memory is bounded even if nobody collects
		found = &series{tags: set}
		s.series[name][set.Equivalent()] = found
	}
	change(found)
	return isNew
}

func (s *Sink) expire(name string) {
	now := time.Now()
	maps.DeleteFunc(s.series[name], func(_ attribute.Distinct, one *series) bool {
		return !one.expires.IsZero() && now.After(one.expires)
	})
}

func (s *Sink) reporter(name string) metric.Float64ObservableOption {
	return metric.WithFloat64Callback(func(_ context.Context, o metric.Float64Observer) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.expire(name)
		for _, one := range s.series[name] {
			o.Observe(one.value, metric.WithAttributeSet(one.tags))
		}
		return nil
	})
}

// Timing implements [metrics.Sink].
func (s *Sink) Timing(name string, d time.Duration, tags ...metrics.Tag) {
	s.mu.Lock()
	histogram := s.timings[name]
	s.mu.Unlock()
	if histogram == nil {
		var err error
		histogram, err = s.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(buckets...))
		if err != nil {
			return
		}
		s.mu.Lock()
		s.timings[name] = histogram
		s.mu.Unlock()
	}
	histogram.Record(context.Background(), d.Seconds(), metric.WithAttributeSet(attributes(tags)))
}

// Event implements [metrics.Sink], by counting the event under [Events]. Its words are in the logs and the history.
func (s *Sink) Event(_, _ string, tags ...metrics.Tag) {
	var kept []metrics.Tag
	for _, tag := range tags {
		if tag.Key != metrics.TagTenant {
			kept = append(kept, tag)
		}
	}
	s.Count(Events, 1, kept...)
}

// attributes makes each value valid UTF-8 of a bounded length, without merging two.
func attributes(tags []metrics.Tag) attribute.Set {
	pairs := make([]attribute.KeyValue, len(tags))
	for i, tag := range tags {
		value := text.Show(tag.Value)
		if len(value) > maxTagBytes {
			value = fmt.Sprintf("%s--%016x", strings.ToValidUTF8(value[:maxTagBytes], ""), xxhash.Sum64String(value))
		}
		pairs[i] = attribute.String(tag.Key, strings.Clone(value)) // a name may be a slice of a large request
	}
	return attribute.NewSet(pairs...)
}

// Package datadog sends btmigrate's metrics to a Datadog Agent over DogStatsD.
//
// Delivery is best effort: when the Agent is down or slow, measurements are dropped and the caller
// does not wait.
package datadog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"

	"github.com/DataDog/datadog-go/v5/statsd"

	"github.com/btmigrate/btmigrate/metrics"
)

// DefaultMaxTenants is the default of [Options.MaxTenants].
const DefaultMaxTenants = 100

// Options configure a [Sink]. The client also reads Datadog's usual variables, such as DD_ENV,
// DD_SERVICE and DD_VERSION.
type Options struct {
	// Addr is the Agent's "host:port" or "unix:///path". If it is empty, DD_DOGSTATSD_URL gives it, or
	// else DD_AGENT_HOST and DD_DOGSTATSD_PORT.
	Addr string
	// MaxTenants caps the tenants that have a tag of their own at one time, because Datadog bills for
	// each. The rest share tenant:other. A tenant unseen for ten minutes gives up its place.
	MaxTenants int
}

// Sink is a [metrics.Sink] for Datadog. It is safe for concurrent use.
type Sink struct {
	client  *statsd.Client
	tenants *places
	closed  atomic.Bool
}

var _ metrics.Sink = (*Sink)(nil)

// Configured reports whether the environment gives an Agent's address.
func Configured() bool {
	return os.Getenv("DD_DOGSTATSD_URL") != "" || os.Getenv("DD_AGENT_HOST") != ""
}

// New returns a Sink, which the caller must close.
func New(o Options) (*Sink, error) {
	if o.MaxTenants < 0 {
		return nil, fmt.Errorf("datadog: MaxTenants is negative: %d", o.MaxTenants)
	}
	client, err := statsd.New(o.Addr)
	if err != nil && o.Addr == "" {
		return nil, fmt.Errorf(
			"datadog: set DD_DOGSTATSD_URL (udp://host:port or unix:///path) or DD_AGENT_HOST to the Agent's address: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("datadog: Agent at %q: %w", o.Addr, err)
	}
	return &Sink{client: client, tenants: newPlaces(cmp.Or(o.MaxTenants, DefaultMaxTenants))}, nil
}

// Count implements [metrics.Sink].
func (s *Sink) Count(name string, n int64, tags ...metrics.Tag) {
	if !s.closed.Load() {
		_ = s.client.Count(name, n, formatTags(tags, s.tenants.tag), 1)
	}
}

// Gauge implements [metrics.Sink]. It drops a value that is not finite.
func (s *Sink) Gauge(name string, value float64, tags ...metrics.Tag) {
	if !s.closed.Load() && !math.IsNaN(value) && !math.IsInf(value, 0) {
		_ = s.client.Gauge(name, value, formatTags(tags, s.tenants.tag), 1)
	}
}

// Timing implements [metrics.Sink]. It sends a distribution in milliseconds, so that percentiles
// hold across hosts.
func (s *Sink) Timing(name string, d time.Duration, tags ...metrics.Tag) {
	if !s.closed.Load() {
		_ = s.client.Distribution(name, float64(d)/float64(time.Millisecond), formatTags(tags, s.tenants.tag), 1)
	}
}

// Event implements [metrics.Sink]. It cuts the text to fit one packet. An event makes no time
// series, so its tenant is exempt from the cap.
func (s *Sink) Event(title, text string, tags ...metrics.Tag) {
	if s.closed.Load() {
		return
	}
	event := &statsd.Event{Title: eventTitle(title), Tags: formatTags(tags, tenantTag)}
	// Only the client knows the packet's size and the tags that it adds.
	for limit := maxEventText; limit >= len(ellipsis); limit = limit * 3 / 4 {
		event.Text = eventText(cmp.Or(text, title), limit)
		if err := s.client.Event(event); !errors.As(err, new(statsd.MessageTooLongError)) {
			return
		}
	}
}

// Close sends what is buffered. It can be repeated, and later measurements are dropped.
func (s *Sink) Close() error {
	s.closed.Store(true)
	if err := s.client.Close(); err != nil {
		return fmt.Errorf("datadog: close: %w", err)
	}
	return nil
}

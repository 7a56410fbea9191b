package metrics

import "time"

// Sinks is a Sink that gives each measurement to several.
type Sinks []Sink

// Count implements [Sink].
func (s Sinks) Count(name string, n int64, tags ...Tag) {
	for _, sink := range s {
		sink.Count(name, n, tags...)
	}
}

// Gauge implements [Sink].
func (s Sinks) Gauge(name string, value float64, tags ...Tag) {
	for _, sink := range s {
		sink.Gauge(name, value, tags...)
	}
}

// Timing implements [Sink].
func (s Sinks) Timing(name string, d time.Duration, tags ...Tag) {
	for _, sink := range s {
		sink.Timing(name, d, tags...)
	}
}

// Event implements [Sink].
func (s Sinks) Event(title, text string, tags ...Tag) {
	for _, sink := range s {
		sink.Event(title, text, tags...)
	}
}

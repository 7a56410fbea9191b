package config

import "time"

// Timing holds the protocol's clocks. Init records them in the log, and every process goes by those.
type Timing struct {
	// Poll is how often a member looks for new entries in the log.
	Poll time.Duration `yaml:"poll"`
	// Lease is how long a member trusts its view of the log without renewing it.
	Lease time.Duration `yaml:"lease"`
	// WriteTimeout bounds a write, with all its retries.
	WriteTimeout time.Duration `yaml:"write_timeout"`
	// Grace is how long after its deadline a request may still take effect, clock skew included.
	Grace time.Duration `yaml:"grace"`
	// MaxStale is how long a proxy serves without reaching the control table.
	MaxStale time.Duration `yaml:"max_stale"`
}

// Settle returns the time after which a write has either taken effect or never will.
func (t Timing) Settle() time.Duration { return t.WriteTimeout + t.Grace }

// LiveTiming returns the timings to go by now. In the configuration of a running proxy, job or driver they are
// the log's, which may change at any time. Otherwise they are c.Timing.
func (c Config) LiveTiming() Timing {
	if c.liveTiming == nil {
		return c.Timing
	}
	return c.liveTiming()
}

// WithLiveTiming returns c with a source for [Config.LiveTiming]. Whatever opens a migration sets its own.
func (c Config) WithLiveTiming(source func() Timing) Config {
	c.liveTiming = source
	return c
}

package config

import (
	"cmp"
	"errors"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/metrics"
)

// maxDuration keeps sums of durations far from overflow.
const maxDuration = 365 * 24 * time.Hour

// Default returns a Config with the default timings and thresholds, and no tables yet. Start from
// it to set one of them to zero.
func Default() Config {
	var c Config
	c.fillNumbers()
	return c
}

// Resolved returns c with every default filled in, or an error that wraps [ErrInvalid]. Resolving
// the result again changes nothing.
func (c Config) Resolved() (Config, error) {
	if !c.defaulted {
		c.fillNumbers()
	}
	fill(&c.Guard.MaxLatencyRatio, 2*c.Gates.MaxLatencyRatio)
	c.Source, c.Target, c.Control = c.Source.resolved(), c.Target.resolved(), c.resolvedControl()
	errShapes := c.resolveShapes()
	c.Rollout = c.Rollout.resolved()
	c.fillProcess()
	err := cmp.Or(
		c.validateTables(), c.validateReadProfiles(), errShapes, c.Exclude.validate(), c.Timing.validate(),
		c.Gates.validate(), checkRate("shadow.sample", c.Shadow.Sample), c.Guard.validate(), c.Rollout.validate(),
		c.validateRename(), checkCount("monitoring.tenant_series", c.Monitoring.TenantSeries),
	)
	if err != nil {
		return Config{}, err
	}
	return c, nil
}

func fill[T comparable](field *T, value T) { *field = cmp.Or(*field, value) }

func (c *Config) fillNumbers() {
	fill(&c.Timing.Poll, 500*time.Millisecond)
	fill(&c.Timing.Lease, 30*time.Second)
	fill(&c.Timing.WriteTimeout, 10*time.Second)
	fill(&c.Timing.Grace, 20*time.Second)
	fill(&c.Timing.MaxStale, time.Hour)
	fill(&c.Gates.Soak, 10*time.Minute)
	fill(&c.Gates.FinalSoak, 24*time.Hour)
	fill(&c.Gates.MinMatchRate, 1)
	fill(&c.Gates.MaxLatencyRatio, 2)
	fill(&c.Shadow.Sample, 0.01)
	fill(&c.Guard.Window, 30*time.Second)
	fill(&c.Guard.MaxErrorRate, 0.01)
	fill(&c.Guard.MinRequests, 20)
	fill(&c.Monitoring.TenantSeries, 2000)
	c.defaulted = true
}

func (c *Config) fillProcess() {
	fill(&c.Service, os.Getenv("DD_SERVICE"))
	if len(os.Args) > 0 {
		fill(&c.Service, filepath.Base(os.Args[0]))
	}
	fill(&c.Version, os.Getenv("DD_VERSION"))
	fill(&c.Logger, slog.New(slog.DiscardHandler))
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Metrics == nil {
		c.Metrics = metrics.Discard{}
	}
}

func (e Exclude) validate() error {
	if _, err := exclude.New(e.Spec()); err != nil {
		field, cause, _ := strings.Cut(err.Error(), ": ")
		return &problem{path: "exclude." + field, err: errors.New(cause)}
	}
	return nil
}

func (t Timing) validate() error {
	return cmp.Or(
		checkPositive("timing.poll", t.Poll),
		checkPositive("timing.lease", t.Lease),
		checkPositive("timing.write_timeout", t.WriteTimeout),
		checkPositive("timing.grace", t.Grace),
		checkPositive("timing.max_stale", t.MaxStale),
		check(2*t.Poll <= t.Lease, "timing.lease",
			"%v must be at least twice timing.poll (%v), or one slow poll would end it", t.Lease, t.Poll),
		check(t.Lease <= t.MaxStale, "timing.max_stale", "%v must be at least timing.lease (%v)", t.MaxStale, t.Lease),
	)
}

func (g Gates) validate() error {
	return cmp.Or(
		checkDuration("gates.soak", g.Soak),
		checkDuration("gates.final_soak", g.FinalSoak),
		checkRate("gates.min_match_rate", g.MinMatchRate),
		checkRatio("gates.max_latency_ratio", g.MaxLatencyRatio),
		check(!slices.Contains(g.Services, ""), "gates.services", "a service's name is empty"),
	)
}

func (g Guard) validate() error {
	return cmp.Or(
		checkPositive("guard.window", g.Window),
		checkRate("guard.max_error_rate", g.MaxErrorRate),
		checkCount("guard.max_mismatches", g.MaxMismatches),
		checkRatio("guard.max_latency_ratio", g.MaxLatencyRatio),
		checkCount("guard.min_requests", g.MinRequests),
	)
}

func checkPositive(path string, d time.Duration) error {
	return cmp.Or(check(d > 0, path, "%v must be above 0", d), checkDuration(path, d))
}

func checkDuration(path string, d time.Duration) error {
	return check(d >= 0 && d <= maxDuration, path, "%v must be between 0 and a year", d)
}

func checkRate(path string, rate float64) error {
	return check(rate >= 0 && rate <= 1, path, "%v must be between 0 and 1 (0.01 is 1%%)", rate)
}

func checkRatio(path string, ratio float64) error {
	return check(ratio > 0 && !math.IsInf(ratio, 0), path, "%v must be a finite number above 0", ratio)
}

func checkCount[T int | Bytes](path string, n T) error {
	return check(n >= 0, path, "%d must not be negative", n)
}

package rollout

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
)

// Cause is why the guard rolls a tenant back.
type Cause string

// The causes.
const (
	Errors     Cause = "errors"
	Mismatches Cause = "mismatches"
	Latency    Cause = "latency"
	// Failover means that a table was reached in another cluster, so that the target may be out of date.
	Failover Cause = "failover"
	// Unfinished is a rollback that another process began and did not complete.
	Unfinished Cause = "unfinished"
)

// verdict is why a tenant must go back. The zero verdict finds no fault.
type verdict struct {
	cause  Cause
	figure string
}

// A sudden fault takes long to outweigh a window of healthy traffic, above all when it slows the
// callers down. So the last few polls are judged too, against looser bounds that chance does not reach.
const (
	burstErrorFactor   = 10
	burstMaxErrorRate  = 0.5
	burstFailures      = 2
	burstLatencyFactor = 2
	burstSamples       = 3
)

type limits struct {
	config.Guard
	// bursts are the short windows, shortest first.
	bursts [3]time.Duration
	// step is the unit in which requests are estimated, and quiet has the quiet tenants' reads within the window.
	step  int64
	quiet *evidence.Pool
}

func limitsOf(cfg config.Config) limits {
	l := limits{Guard: cfg.Guard, step: 1, quiet: &evidence.Pool{}}
	for i := range l.bursts {
		l.bursts[i] = min(cfg.LiveTiming().Poll<<(i+1), l.Window)
	}
	return l
}

// track is the recent evidence about one tenant, during one stay at switch-read.
type track struct {
	switchSeq, shadowSeq int64
	// readings are running totals, oldest first. The first is where counting starts: what was
	// seen before the guard's first look has no known age.
	readings []reading
	// recent is what was counted within the window, as of the last look.
	recent evidence.Counts
	// verdict stands once it is given, until the tenant has gone back.
	verdict verdict
}

type reading struct {
	at time.Time
	evidence.Counts
}

func (t *track) observe(now time.Time, shadowSeq int64, counts evidence.Counts, l limits) {
	t.record(now, shadowSeq, counts, l)
	t.recent = t.within(now, l.Window)
}

func (t *track) record(now time.Time, shadowSeq int64, counts evidence.Counts, l limits) {
	if len(t.readings) > 0 {
		switch last := &t.readings[len(t.readings)-1]; {
		case shadowSeq != t.shadowSeq: // the proxies count from zero again
			t.readings = []reading{{at: now.Add(-time.Nanosecond)}}
		case counts.Requests < last.Requests || counts.Matched < last.Matched: // a departed proxy's row has aged out
			t.readings = nil
		case counts.Requests == last.Requests && counts.Failures == last.Failures &&
			counts.Compared() == last.Compared() && counts.Target.Count() == last.Target.Count():
			return
		}
	}
	t.shadowSeq = shadowSeq
	t.readings = append(t.readings, reading{now, counts})
	// Keep what the bursts need, and a few older ones, so that memory per tenant is small and fixed.
	t.readings = slices.Delete(t.readings, 0, t.before(now.Add(-l.Window)))
	if i := t.before(now.Add(-l.bursts[2])) - 1; i > 0 && t.readings[i+1].at.Sub(t.readings[i-1].at) < l.Window/8 {
		t.readings = slices.Delete(t.readings, i, i+1)
	}
}

// before returns the index of the last reading no later than a time, or else of the first.
func (t *track) before(at time.Time) int {
	after := slices.IndexFunc(t.readings, func(r reading) bool { return r.at.After(at) })
	if after < 0 {
		after = len(t.readings)
	}
	return max(after-1, 0)
}

// within returns what was counted in the last period.
func (t *track) within(now time.Time, period time.Duration) evidence.Counts {
	first, last := t.before(now.Add(-period)), len(t.readings)-1
	if first == last {
		return evidence.Counts{}
	}
	return t.readings[last].Plus(t.readings[first].Counts, -1)
}

// judge applies the bounds. probed is what the guard's own reads say of the target.
func (t *track) judge(now time.Time, l limits, probed verdict) verdict {
	c, least := t.recent, int64(max(l.MinRequests, 1))
	switch latency := l.quiet.Judge(c, l.MaxLatencyRatio); {
	case c.Mismatched() > int64(l.MaxMismatches):
		return verdict{Mismatches, fmt.Sprintf("%s differed within %v, and at most %d may",
			text.Count(c.Mismatched(), "shadow read"), l.Window, l.MaxMismatches)}
	case latency.Slow && latency.Reads >= least:
		return slowWithin(latency, l)
	case max(c.Requests, c.Failures) < least:
		return verdict{}
	case l.failureRate(c) > l.MaxErrorRate:
		return failing(c, l.Window, l)
	case c.Failures == 0 && c.Target.Quantile(1) < evidence.Noticeable: // so no part of the window is bad
		return probed
	}
	burstErrorRate := max(l.MaxErrorRate, min(burstErrorFactor*l.MaxErrorRate, burstMaxErrorRate))
	for _, period := range l.bursts {
		switch c := t.within(now, period); {
		case c.Failures >= burstFailures && l.failureRate(c) > burstErrorRate:
			return failing(c, period, l)
		case c.Target.Count() >= burstSamples && c.Target.Quantile(0.5) >= evidence.Noticeable &&
			ratio(c, 0.5) > burstLatencyFactor*l.MaxLatencyRatio:
			return slow(c, 0.5, period, l)
		}
	}
	return probed
}

// failureRate is at most 1. A request is counted when it begins and a failure when it ends, so a period can
// hold more failures than requests. Where requests are estimated it allows for three standard deviations more,
// so that the luck of the sample condemns nobody.
func (l limits) failureRate(c evidence.Counts) float64 {
	requests, coarseness := float64(max(c.Requests, c.Failures, 1)), float64(l.step-1)
	return float64(c.Failures) / (requests + 3*math.Sqrt(requests*coarseness) + 3*coarseness)
}

// ratio is a quantile of the target's latency over the source's p95.
func ratio(c evidence.Counts, quantile float64) float64 {
	return float64(c.Target.Quantile(quantile)) / float64(max(c.Source.Quantile(0.95), time.Millisecond))
}

func failing(c evidence.Counts, period time.Duration, l limits) verdict {
	return verdict{Errors, fmt.Sprintf("the target failed %d of %d requests within %v, and at most %.4g%% may fail",
		c.Failures, max(c.Requests, c.Failures), period, 100*l.MaxErrorRate)}
}

func slow(c evidence.Counts, quantile float64, period time.Duration, l limits) verdict {
	const figure = "the target's p%.0f read took %v within %v, %.1fx the source's p95, and at most %gx is allowed"
	took := c.Target.Quantile(quantile).Round(10 * time.Microsecond)
	return verdict{Latency, fmt.Sprintf(figure, 100*quantile, took, period, ratio(c, quantile), l.MaxLatencyRatio)}
}

func slowWithin(found evidence.Latency, l limits) verdict {
	const figure = "the target's p%.0f read%s took %v within %v, %.1fx the source's, and at most %gx is allowed"
	whose := ""
	if found.Together {
		whose = " of the quiet tenants together"
	}
	took := found.Target.Round(10 * time.Microsecond)
	return verdict{Latency, fmt.Sprintf(figure,
		100*found.Quantile, whose, took, l.Window, found.Ratio(), l.MaxLatencyRatio)}
}

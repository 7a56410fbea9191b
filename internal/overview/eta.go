package overview

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/control/roster"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/schedule"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// leastMeasured is the smallest share of a scan from which its time is told. A canary's job is mostly waits.
const leastMeasured = 0.01

const noList = "no list of tenants is stored"

// estimator times the scans that are left by those on record.
type estimator struct {
	readings *Readings
	known    *roster.Roster
	stored   []job.Status
	// tableBytes is the size of all the tenants.
	tableBytes int64
	// seeks means that jobs pass other tenants' rows by, although the tenant may not lead the key.
	seeks bool
	// speeds caches what each kind of job has measured.
	speeds map[jobs.Kind]speed
	// unknown is the first reason met for which there can be no ETA.
	unknown string
}

// speed is bytes that jobs had to scan, in the stored list's measure, and the time that they took.
type speed struct {
	bytes float64
	took  time.Duration
	// listed means that the latest followed a key list, as the next is then taken to.
	listed bool
}

// fill gives the waves and the whole their ETAs. Every wave waits for all to reach switch-read, so if one scan
// cannot be timed, none has an ETA.
func (e *estimator) fill(p *status.Progress, waves []schedule.Wave) {
	r := e.readings
	e.seeks = slices.ContainsFunc(e.stored, e.sought)
	for _, s := range r.State.All() {
		if s.StoppedByGuard() {
			e.unknown = "a guard has halted the rollout"
		}
	}
	outlooks := schedule.Forecast(r.Config, waves, r.State, tenants.StopWrite, r.Now, e.takes)
	for i, o := range outlooks {
		switch {
		case o.End.IsZero():
		case e.unknown != "":
			p.Waves[i].ETAUnknown = e.unknown
			p.ETAUnknown = e.unknown
		default:
			p.Waves[i].ETA = o.End.UTC().Truncate(time.Second)
			p.ETA = p.Waves[i].ETA
		}
	}
}

func (e *estimator) giveUp(why string) time.Duration {
	e.unknown = cmp.Or(e.unknown, why)
	return 0
}

func (e *estimator) takes(scan schedule.Scan) time.Duration {
	left := 1.0
	if j := e.underWay(scan); j != nil {
		if j.State == job.Paused {
			return e.giveUp(fmt.Sprintf("the %s is paused", j.Kind))
		}
		left = 1 - j.Fraction
		if j.Fraction >= leastMeasured {
			return schedule.Scaled(j.Heartbeat.Sub(j.Started), left/j.Fraction)
		}
	}
	so := e.speedOf(scan.Kind)
	bytes, sized := e.bytesOf(scan.Tenants, so.listed)
	switch {
	case !sized:
		return e.giveUp(noList)
	case so.bytes == 0 || so.bytes < leastMeasured*bytes:
		return e.giveUp(fmt.Sprintf("no %s has read enough yet to tell its speed", scan.Kind))
	}
	return schedule.Scaled(so.took, left*bytes/so.bytes)
}

// underWay returns the unfinished job that is doing a scan, or nil.
func (e *estimator) underWay(scan schedule.Scan) *job.Status {
	for i := range e.stored {
		j := &e.stored[i]
		if j.Kind != scan.Kind || j.Mode != "" || j.State.Ended() {
			continue
		}
		leavesOut := func(name string) bool {
			s := e.readings.State.Of(name)
			switched := s.Rung >= tenants.RungSwitchRead && s.SoakSeq <= j.Under
			return !job.Covers(j.Tenants, j.Under, name, s) || (scan.Final && !switched)
		}
		if !slices.ContainsFunc(scan.Tenants, leavesOut) {
			return j
		}
	}
	return nil
}

func (e *estimator) speedOf(kind jobs.Kind) speed {
	if so, ok := e.speeds[kind]; ok {
		return so
	}
	var so speed
	for _, j := range slices.Backward(e.stored) {
		if j.Kind != kind || j.Mode != "" || j.State == job.Void || j.Fraction < leastMeasured {
			continue
		}
		if bytes, sized := e.bytesOf(j.Tenants, j.Listed); sized {
			so.bytes += bytes * j.Fraction
			so.took += j.Heartbeat.Sub(j.Started)
			so.listed = j.Listed
		}
	}
	if e.speeds == nil {
		e.speeds = map[jobs.Kind]speed{}
	}
	e.speeds[kind] = so
	return so
}

// bytesOf returns what a job for names has to scan. Scans of a whole table compare even if its size is unknown.
func (e *estimator) bytesOf(names []string, listed bool) (bytes float64, sized bool) {
	ownRowsOnly := listed || e.seeks || !schedule.MayScanWholeTable(e.readings.Config, names)
	if !ownRowsOnly || slices.Contains(names, tenants.Everyone) {
		return float64(max(e.tableBytes, 1)), true
	}
	return float64(e.known.Bytes(names...)), len(e.known.Tenants) > 0
}

// sought reports whether a job has found its tenants' rows without reading most of the table.
func (e *estimator) sought(j job.Status) bool {
	if j.Listed || j.Mode != "" || j.Rows == 0 || j.Scanned == 0 || slices.Contains(j.Tenants, tenants.Everyone) {
		return false
	}
	own := float64(e.known.Bytes(j.Tenants...))
	return own > 0 && own*float64(j.Scanned)/float64(j.Rows) < float64(e.tableBytes)/4
}

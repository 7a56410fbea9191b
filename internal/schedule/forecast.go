package schedule

import (
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/control/pick"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// Scan is a job that a wave has yet to run or to complete.
type Scan struct {
	Kind jobs.Kind
	// Final marks the sweep before stop-write.
	Final   bool
	Tenants []string
}

// Outlook is what lies before one wave.
type Outlook struct {
	Scans []Scan
	// End is when its last tenant reaches the goal. It is zero if none has yet to.
	End time.Time
}

// Forecast returns the outlook of each wave, for a rollout that runs from now on without a break and meets no shut
// gate. It counts scans, soaks, pauses and working hours. Moves take seconds, which it leaves out.
func Forecast(
	cfg config.Config, waves []Wave, state *log.State, goal tenants.Stage, now time.Time, takes func(Scan) time.Duration,
) []Outlook {
	f := &forecast{cfg: cfg, state: state, takes: takes, now: now}
	outlooks := make([]Outlook, len(waves))
	for i := range waves {
		for _, batch := range waves[i].Batches(state) {
			f.toSwitchRead(&waves[i], batch, &outlooks[i])
		}
	}
	if goal == tenants.SwitchRead {
		return outlooks
	}
	for i := range waves {
		f.toStopWrite(&waves[i], &outlooks[i])
	}
	return outlooks
}

// forecast is a clock that goes through a rollout.
type forecast struct {
	cfg   config.Config
	state *log.State
	takes func(Scan) time.Duration

	now time.Time
	// stopped is when the waves so far last took a tenant to stop-write, or zero.
	stopped time.Time
}

func (f *forecast) waitUntil(t time.Time) { f.now = Later(f.now, t) }

func (f *forecast) move() { f.now = Open(f.cfg, f.now) }

// moveTo returns whether any of names has to move up to a rung.
func (f *forecast) moveTo(rung tenants.Rung, names []string) bool {
	below := slices.ContainsFunc(names, func(name string) bool { return f.state.Rung(name) < rung })
	if below {
		f.move()
	}
	return below
}

func (f *forecast) scan(kind jobs.Kind, names []string, o *Outlook) {
	if len(names) > 0 {
		scan := Scan{Kind: kind, Tenants: names}
		o.Scans = append(o.Scans, scan)
		f.now = f.now.Add(f.takes(scan))
	}
}

func (f *forecast) toSwitchRead(w *Wave, batch []string, o *Outlook) {
	f.moveTo(tenants.RungReplicate, batch)
	f.scan(jobs.Backfill, pick.Where(f.state, batch, LacksBackfill), o)
	verified := f.latest(batch, func(s log.Standing) time.Time { return s.VerifyAt })
	if f.moveTo(tenants.RungVerify, batch) {
		verified = f.now
	}
	f.scan(jobs.Sweep, pick.Where(f.state, batch, LacksSweep), o)
	f.waitUntil(verified.Add(f.cfg.Gates.Soak))
	for range w.Slices(batch) {
		f.move()
		o.End = f.now
		f.now = f.now.Add(Watch(f.cfg))
	}
}

func (f *forecast) toStopWrite(w *Wave, o *Outlook) {
	todo, _ := w.Short(f.state, tenants.RungStopWrite)
	count, since := w.Stopped(f.state)
	earlier := f.stopped
	f.stopped = Later(earlier, since)
	if len(todo) == 0 {
		return
	}
	left := w.Slices(todo)
	trial := Trial{Since: since, ProofExpires: ProofExpires(f.state, todo)}
	awaitTrial := func() {
		trial.First = earlier.IsZero() && count <= w.Slice
		trial.Left = len(left)
		if count > 0 {
			f.waitUntil(trial.End(f.cfg, w))
		}
	}
	f.waitUntil(earlier.Add(f.cfg.Gates.FinalSoak))
	awaitTrial()
	if LacksFinalSweep(f.cfg, f.state, todo, f.now) {
		soaking := Later(o.End, f.latest(todo, func(s log.Standing) time.Time { return s.SoakAt }))
		f.waitUntil(soaking.Add(f.cfg.Gates.FinalSoak))
		scan := Scan{Kind: jobs.Sweep, Final: true, Tenants: todo}
		o.Scans = append(o.Scans, scan)
		takes := f.takes(scan)
		f.now = FinalSweepStart(f.cfg, f.now, takes).Add(takes)
		trial.ProofExpires = f.now.Add(log.MaxProofAge)
	}
	for len(left) > 0 {
		awaitTrial()
		f.move()
		trial.Since = f.now
		count += len(left[0])
		left = left[1:]
	}
	o.End = f.now
	f.stopped = f.now
}

func (f *forecast) latest(names []string, of func(log.Standing) time.Time) (last time.Time) {
	for _, name := range names {
		last = Later(last, of(f.state.Of(name)))
	}
	return last
}

// Scaled multiplies d. It stops at a century, well short of where a duration would overflow.
func Scaled(d time.Duration, by float64) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(float64(d)*by, float64(century)))
}

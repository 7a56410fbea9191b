package schedule

import (
	"sort"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	// proofReserve is the end of a final proof's life that no plan counts on, as moves and gates take time too.
	proofReserve = 2 * time.Hour
	// longestIdle is the most that a final proof may have to wait for the working hours.
	longestIdle = log.MaxProofAge - 2*proofReserve
	// sweepLead is how long before the working hours a sweep is aimed to end, so that it may be out either way.
	sweepLead = log.MaxProofAge / 2
	// mostOverrun bounds how much longer than the last one a sweep is feared to take.
	mostOverrun = 6 * time.Hour
)

// Open returns the first time from now on at which tenants may move up.
func Open(cfg config.Config, now time.Time) time.Time {
	if cfg.Rollout.Hours == nil {
		return now
	}
	return cfg.Rollout.Hours.Next(now)
}

// Watch is how long the guard gets to judge a slice that has switched before the next one does. Whoever asks for a
// shorter soak gets a watch as short.
func Watch(cfg config.Config) time.Duration { return min(cfg.Guard.Window, cfg.Gates.Soak) }

// FinalSweepStart returns when to start a final sweep that is expected to take so long. That is in the working
// hours, unless it might end just after them and expire before the next. It is then timed to end before those begin.
func FinalSweepStart(cfg config.Config, now time.Time, takes time.Duration) time.Time {
	atWorst := takes + min(takes/2, mostOverrun)
	inTime := func(end time.Time) bool { return Open(cfg, end).Sub(end) <= longestIdle }
	if start := Open(cfg, now); inTime(start.Add(takes)) && inTime(start.Add(atWorst)) {
		return start
	}
	return Later(now, Open(cfg, now.Add(atWorst)).Add(-sweepLead-takes))
}

// Stopped counts the wave's tenants from stop-write on, and returns since when the last has been on trial there:
// since it moved, or since a person lifted a hold that its errors had caused.
func (w *Wave) Stopped(state *log.State) (count int, since time.Time) {
	for _, name := range w.All() {
		s := state.Of(name)
		if s.Rung >= tenants.RungStopWrite {
			count++
		}
		if s.Rung == tenants.RungStopWrite { // finishing a tenant ends its trial
			since = Later(since, Later(s.MovedAt, s.ResumedAt))
		}
	}
	return count, since
}

// Trial is a slice that has just reached stop-write, while others of its wave have not.
type Trial struct {
	Since time.Time
	// First means that no other slice of the rollout has come so far.
	First bool
	// Left is how many slices of the wave follow, and ProofExpires when their final sweep no longer counts.
	Left         int
	ProofExpires time.Time
}

// End returns when the wave's next slice may follow. The slices are spread over the final soak, and the first of a
// rollout gets that much to itself. But all must move while their proof lasts, or the wave would need another scan.
func (t Trial) End(cfg config.Config, w *Wave) time.Time {
	soak := cfg.Gates.FinalSoak
	pause := soak / time.Duration(len(w.All())/w.Slice+1)
	shares := t.Left + 1
	if t.First {
		pause = soak
		shares = 2
	}
	if t.ProofExpires.After(t.Since) {
		pause = min(pause, timeToMove(cfg, t.Since, t.ProofExpires.Add(-proofReserve))/time.Duration(shares))
	}
	return t.Since.Add(max(pause, min(cfg.Guard.Window, soak)))
}

// timeToMove returns the time from now until the last minute of the working hours that comes before limit.
func timeToMove(cfg config.Config, now, limit time.Time) time.Duration {
	minutes := sort.Search(max(0, int(limit.Sub(now)/time.Minute)), func(n int) bool {
		return Open(cfg, now.Add(time.Duration(n)*time.Minute)).After(limit)
	})
	return time.Duration(minutes) * time.Minute
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

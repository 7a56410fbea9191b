package tenants

import (
	"fmt"
	"time"
)

// Standing is where one tenant stands and what has been proven about it. Sequence numbers name
// entries of the log.
type Standing struct {
	Rung    Rung
	MoveSeq int64 // the entry that took it to Rung
	MovedAt time.Time
	// NamedSeq is the entry that first named it, or zero if it still follows [Everyone].
	NamedSeq int64

	// ReplicateSeq, VerifySeq and SwitchSeq are the entries that last took it up to those stages,
	// and zero while it is below them. A proof counts only if its job began after that entry.
	ReplicateSeq, VerifySeq, SwitchSeq int64
	VerifyAt, SwitchAt                 time.Time

	Backfilled bool
	// Swept means that a sweep has proven it and no later one has found a difference.
	Swept bool
	// SweptAtSwitch means that that sweep began during switch-read.
	SweptAtSwitch bool
	differsUnder  int64 // the latest sweep that found a difference
	// ShadowSeq is the entry from which shadow reads count.
	ShadowSeq int64

	// Held tenants do not move up. RolledBack ones do so only by name. Skipped ones never do.
	Held, RolledBack, Skipped bool
	// Note is the reason given for the hold, rollback or skip.
	Note string
}

// Stage returns the tenant's stage.
func (s Standing) Stage() Stage { return s.Rung.Stage() }

// Parked reports whether rollouts and selectors pass the tenant by.
func (s Standing) Parked() bool { return s.Held || s.RolledBack || s.Skipped }

// apply returns the standing after an entry that concerns the tenant.
func (s Standing) apply(e *Entry) (Standing, error) {
	switch e.Kind {
	case KindMove:
		return s.move(e)
	case KindBackfilled:
		s.Backfilled = s.Backfilled || (s.Rung >= RungReplicate && s.ReplicateSeq <= e.Under)
	case KindProven:
		if s.Rung >= RungVerify && s.VerifySeq <= e.Under && s.differsUnder <= e.Under {
			s.Swept = true
			s.SweptAtSwitch = s.SweptAtSwitch || (s.Rung >= RungSwitchRead && s.SwitchSeq <= e.Under)
			if e.Restart {
				s.ShadowSeq = e.Seq
			}
		}
	case KindDiffers:
		s.Swept, s.SweptAtSwitch, s.differsUnder = false, false, max(s.differsUnder, e.Under)
	case KindHold:
		s.Held, s.Note = true, e.Reason
	case KindRelease:
		s.Held, s.RolledBack = false, false
		if !s.Skipped {
			s.Note = ""
		}
	case KindSkip:
		s.Skipped, s.Note = true, e.Reason
	case KindLayout:
		if s.Rung > RungReplicate {
			return s, fmt.Errorf("the layout cannot change at %s", s.Stage())
		}
		if s.Rung == RungReplicate {
			s.Backfilled, s.ReplicateSeq = false, e.Seq
		}
	case KindFinish:
		s.Rung, s.MoveSeq, s.MovedAt = RungFinished, e.Seq, e.Time
	}
	return s, nil
}

func (s Standing) move(e *Entry) (Standing, error) {
	switch {
	case e.To == s.Rung+1 && e.To < RungFinished:
		s.up(e)
	case e.To+1 == s.Rung && s.Rung <= RungSwitchRead:
		s.down(e)
	default:
		return s, fmt.Errorf("no move leads from rung %d to rung %d", s.Rung, e.To)
	}
	s.Rung, s.MoveSeq, s.MovedAt = e.To, e.Seq, e.Time
	return s, nil
}

func (s *Standing) up(e *Entry) {
	s.RolledBack, s.Note = false, ""
	switch e.To {
	case RungReplicate:
		s.ReplicateSeq = e.Seq
	case RungVerify:
		s.VerifySeq, s.VerifyAt, s.ShadowSeq = e.Seq, e.Time, e.Seq
	case RungSwitchRead:
		s.SwitchSeq, s.SwitchAt = e.Seq, e.Time
	}
}

func (s *Standing) down(e *Entry) {
	if e.Rollback {
		s.RolledBack, s.Note = true, e.Reason
	}
	switch e.To {
	case RungStrict:
		s.SwitchSeq, s.SwitchAt, s.SweptAtSwitch = 0, time.Time{}, false
	case RungReplicate:
		s.VerifySeq, s.VerifyAt, s.ShadowSeq, s.Swept = 0, time.Time{}, 0, false
	case RungPending:
		s.ReplicateSeq, s.Backfilled = 0, false
	}
}

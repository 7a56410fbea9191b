package log

import (
	"fmt"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/tenants"
)

// Standing is where one tenant stands and what has been proven about it. Sequence numbers name
// entries of the log.
type Standing struct {
	Rung    tenants.Rung
	MoveSeq int64 // the entry that took it to tenants.Rung
	MovedAt time.Time
	// NamedSeq is the entry that first named it, or zero if it still follows [tenants.Everyone].
	NamedSeq int64

	// ReplicateSeq, VerifySeq and SwitchSeq are the entries that last took it up to those stages,
	// and zero while it is below them. A proof counts only if its job began after that entry.
	ReplicateSeq, VerifySeq, SwitchSeq int64
	VerifyAt, SwitchAt                 time.Time

	Backfilled bool
	// Swept means that a sweep has proven it and no later one has found a difference.
	Swept bool
	// SweptUnder is the entry under which the latest such sweep began.
	SweptUnder int64
	// SweepTook is how long the last sweep to prove it took, as a guide to the next.
	SweepTook time.Duration
	// A proof counts only if its sweep began no earlier than both of these: DiffersUnder, the latest
	// sweep that found a difference, and VoidSeq, the latest change of schema or cluster that voided proofs.
	DiffersUnder, VoidSeq int64
	// SchemaChanged means that it has not been proven since that change, so that differences are
	// to be expected.
	SchemaChanged bool

	// SoakAt and SoakSeq are when its final soak began: at switch-read, and again at each difference since.
	SoakAt  time.Time
	SoakSeq int64
	// SweptAtSwitch means that a sweep which began since then has found no difference. The latest ran
	// from finalBegan to finalEnded.
	SweptAtSwitch          bool
	finalBegan, finalEnded time.Time

	// ShadowSeq is the entry from which shadow reads count.
	ShadowSeq int64

	// Held tenants do not move up. RolledBack ones do so only by name. Skipped ones stay pending.
	Held, RolledBack, Skipped bool
	// Note is the reason given for the hold, rollback or skip.
	Note string
	// ResumedSeq is the entry, made at ResumedAt, by which a person last lifted a guard's hold.
	ResumedSeq int64
	ResumedAt  time.Time

	Ending
}

// GuardNote starts the reason for a guard's rollback or hold, so that any process can tell it from a person's.
const GuardNote = "guard: "

// StoppedByGuard reports whether a guard's rollback, or its hold at stop-write, is the last word on the tenant.
func (s Standing) StoppedByGuard() bool {
	stopped := s.RolledBack || (s.Held && s.Rung == tenants.RungStopWrite)
	return stopped && strings.HasPrefix(s.Note, GuardNote)
}

// Stage returns the tenant's stage.
func (s Standing) Stage() tenants.Stage { return s.Rung.Stage() }

// Parked reports whether rollouts and selectors pass the tenant by.
func (s Standing) Parked() bool { return s.Held || s.RolledBack || s.Skipped }

// MaxProofAge is how long after its end the final sweep still opens stop-write.
const MaxProofAge = 24 * time.Hour

// SweptAfterSoak reports whether a sweep that found no difference began after a final soak of that
// length, and ended no more than [MaxProofAge] before now.
func (s Standing) SweptAfterSoak(soak time.Duration, now time.Time) bool {
	return s.SweptAtSwitch && s.finalBegan.Sub(s.SoakAt) >= soak && now.Sub(s.finalEnded) <= MaxProofAge
}

// ProofExpires returns when the latest final sweep no longer opens stop-write.
func (s Standing) ProofExpires() time.Time { return s.finalEnded.Add(MaxProofAge) }

// Accepts reports whether a sweep that began under an entry can still prove the tenant.
func (s Standing) Accepts(under int64) bool { return s.undisputed(under) && s.VoidSeq <= under }

func (s Standing) undisputed(under int64) bool {
	return s.Rung >= tenants.RungVerify && s.VerifySeq <= under && s.DiffersUnder <= under
}

// apply returns the standing after an entry that concerns the tenant.
func (s Standing) apply(e *Entry) (Standing, error) {
	switch e.Kind {
	case KindMove:
		return s.move(e)
	case KindBackfilled:
		s.Backfilled = s.Backfilled || (s.Rung >= tenants.RungReplicate && s.ReplicateSeq <= e.Under)
	case KindProven:
		s.prove(e)
	case KindDiffers:
		s.disprove(e)
		s.DiffersUnder = max(s.DiffersUnder, e.Under)
	case KindSchema, KindRoutes:
		s.void(e)
	case KindHold:
		s.Held = true
		s.Note = e.Reason
	case KindRelease:
		if s.Rung == tenants.RungStopWrite && s.StoppedByGuard() {
			s.ResumedSeq = e.Seq
			s.ResumedAt = e.Time
		}
		s.Held = false
		s.RolledBack = false
		if !s.Skipped {
			s.Note = ""
		}
	case KindSkip:
		s.Skipped = true
		s.Note = e.Reason
	case KindUnskip:
		s.Skipped = false
		if !s.Held && !s.RolledBack {
			s.Note = ""
		}
	case KindLayout:
		if s.Rung > tenants.RungReplicate {
			return s, fmt.Errorf("the layout cannot change at %s", s.Stage())
		}
		if s.Rung == tenants.RungReplicate {
			s.Backfilled = false
			s.ReplicateSeq = e.Seq
		}
	case KindAmended:
		s.resume(e)
	case KindFinish:
		s.finish(e)
	case KindCloseTenants, KindReopenTenants, KindCommitTenants, KindFinishTenants:
		return s.end(e)
	}
	return s, nil
}

func (s *Standing) prove(e *Entry) {
	// Members of every release must agree on the window, so a change of schema has no part in it.
	if e.Restart && s.undisputed(e.Under) {
		s.ShadowSeq = e.Seq
	}
	if !s.Accepts(e.Under) {
		return
	}
	s.Swept = true
	s.SweptUnder = max(s.SweptUnder, e.Under)
	s.SchemaChanged = false
	if !e.Began.IsZero() {
		s.SweepTook = max(0, e.Time.Sub(e.Began))
	}
	if s.Rung < tenants.RungSwitchRead || e.Under < s.SoakSeq {
		return
	}
	began := e.Began
	if began.Before(s.SoakAt) { // the log's order outranks the clocks
		began = s.SoakAt
	}
	if !s.SweptAtSwitch || !began.Before(s.finalBegan) {
		s.finalBegan = began
		s.finalEnded = e.Time
	}
	s.SweptAtSwitch = true
}

func (s *Standing) disprove(e *Entry) {
	s.Swept = false
	if s.Rung >= tenants.RungSwitchRead {
		s.startSoak(e)
	}
}

func (s *Standing) startSoak(e *Entry) {
	s.SweptAtSwitch = false
	s.SoakAt = e.Time
	s.SoakSeq = e.Seq
}

func (s Standing) move(e *Entry) (Standing, error) {
	switch {
	case e.To == s.Rung+1 && e.To < tenants.RungFinished:
		s.up(e)
	case e.To+1 == s.Rung && s.Rung <= tenants.RungSwitchRead:
		s.down(e)
	default:
		return s, fmt.Errorf("no move leads from rung %d to rung %d", s.Rung, e.To)
	}
	s.Rung = e.To
	s.MoveSeq = e.Seq
	s.MovedAt = e.Time
	return s, nil
}

func (s *Standing) up(e *Entry) {
	s.RolledBack = false
	s.Note = ""
	switch e.To {
	case tenants.RungReplicate:
		s.ReplicateSeq = e.Seq
	case tenants.RungVerify:
		s.VerifySeq = e.Seq
		s.VerifyAt = e.Time
		s.ShadowSeq = e.Seq
	case tenants.RungSwitchRead:
		s.SwitchSeq = e.Seq
		s.SwitchAt = e.Time
		s.startSoak(e)
	}
}

func (s *Standing) down(e *Entry) {
	if e.Rollback {
		s.RolledBack = true
		s.Note = e.Reason
	}
	switch e.To {
	case tenants.RungStrict:
		s.SwitchSeq = 0
		s.SwitchAt = time.Time{}
		s.SweptAtSwitch = false
		s.SoakAt = time.Time{}
	case tenants.RungReplicate:
		s.VerifySeq = 0
		s.VerifyAt = time.Time{}
		s.ShadowSeq = 0
		s.Swept = false
		s.SchemaChanged = false
	case tenants.RungPending:
		s.ReplicateSeq = 0
		s.Backfilled = false
	}
}

package log

import (
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

// Snapshot is the part of a state that cannot be undone or worked out again. The target keeps one, so
// that a control table which is lost or out of date can be rebuilt.
type Snapshot struct {
	// Protocol is the one that was in use. It is stored as the format of what holds the snapshot.
	Protocol int `json:"-"`

	Identity      Identity `json:"identity"`
	LayoutVersion int      `json:"layout_version,omitempty"`
	Families      Families `json:"families"`
	Routes        Routes   `json:"routes,omitempty"`
	// Timings is set once they have been changed.
	Timings *Timings `json:"timings,omitempty"`
	// Footprint and Former are those of the [Course].
	Footprint Footprint    `json:"footprint,omitzero"`
	Former    []Definition `json:"former,omitempty"`
	// Stopped lists the tenants that are past the point of no return. If [tenants.Everyone] is among them,
	// Behind lists those that are not.
	Stopped text.List `json:"stopped,omitempty"`
	Behind  text.List `json:"behind,omitempty"`
	Skipped text.List `json:"skipped,omitempty"`
	// Committed lists those of Stopped that are closed for good, and Strays those of them that keep strays.
	Committed text.List `json:"committed,omitempty"`
	Strays    text.List `json:"strays,omitempty"`
	// AuditAt is set if the migration is closed.
	AuditAt  time.Time `json:"audit_at,omitzero"`
	Finished bool      `json:"finished,omitempty"`
}

// Snapshot returns what the target must remember of s.
func (s *State) Snapshot() Snapshot {
	snap := Snapshot{
		Protocol: s.Protocol, Identity: s.Identity, LayoutVersion: s.LayoutVersion, Families: s.Families,
		Routes: s.Routes, Footprint: s.Footprint, Former: s.Former, Finished: s.Finished(),
	}
	if s.TimingSeq != 0 {
		snap.Timings = new(s.Timings)
	}
	if s.CloseSeq != 0 {
		snap.AuditAt = s.AuditAt
	}
	for _, name := range append(s.Named(), tenants.Everyone) {
		switch standing := s.lookup(name); {
		case standing.Skipped:
			snap.Skipped = append(snap.Skipped, name)
		case standing.Rung >= tenants.RungHandover:
			snap.Stopped = append(snap.Stopped, name)
			snap.noteEnding(name, standing.Ending)
		case s.Rung(tenants.Everyone) >= tenants.RungHandover:
			snap.Behind = append(snap.Behind, name)
		}
	}
	return snap
}

func (snap *Snapshot) noteEnding(name string, ending Ending) {
	if !ending.Committed {
		return
	}
	snap.Committed = append(snap.Committed, name)
	if ending.KeepsStrays {
		snap.Strays = append(snap.Strays, name)
	}
}

// rebuild returns the state that a rebuild starts. A tenant that had not passed the point of no return
// may have been anywhere below it, and only pending is right whatever it missed. It counts as rolled
// back, since any hold on it is forgotten.
func (s *State) rebuild(e *Entry) (*State, error) {
	snap := e.Snapshot
	switch {
	case snap == nil:
		return nil, errors.New("it has no snapshot")
	case s.Seq > 0 && s.Identity.ID != snap.Identity.ID:
		return nil, errors.New("it belongs to another migration")
	}
	next := &State{
		Seq: e.Seq, At: e.Time, Identity: snap.Identity, LayoutVersion: snap.LayoutVersion, Families: snap.Families,
		Protocol: e.Protocol, Required: e.Protocol, SchemaSeq: e.Seq,
		RollbackSeq: e.Seq, RebuildSeq: e.Seq, RebuiltAt: e.Time,
		Routes: snap.Routes, AuditAt: snap.AuditAt, named: map[string]*Standing{},
		Course: Course{Footprint: snap.Footprint, Former: snap.Former},
	}
	next.Timings = snap.AllTimings()
	if snap.Timings != nil {
		next.TimingSeq = e.Seq
	}
	if !snap.AuditAt.IsZero() {
		next.CloseSeq = e.Seq
	}
	place := func(names []string, standing Standing) {
		standing.MoveSeq = e.Seq
		standing.MovedAt = e.Time
		if snap.Finished {
			standing.Rung = tenants.RungFinished
		}
		named := standing
		named.NamedSeq = e.Seq
		for _, name := range names {
			if name == tenants.Everyone {
				next.everyone = &standing
			} else {
				next.named[name] = &named
			}
		}
	}
	place(append([]string{tenants.Everyone}, snap.Behind...),
		Standing{RolledBack: true, Note: "the control table was rebuilt"})
	place(snap.Skipped, Standing{Skipped: true, Note: "skipped before the control table was rebuilt"})
	stopped := Standing{
		Rung: tenants.RungStopWrite, ReplicateSeq: e.Seq, VerifySeq: e.Seq, SwitchSeq: e.Seq, ShadowSeq: e.Seq,
		Backfilled: true, Swept: true,
	}
	place(snap.Stopped, stopped)
	// A member may have taken these to the last rung. Any other close is forgotten, which reopens its tenant.
	stopped.Rung = tenants.RungFinished
	stopped.Ending = Ending{Closed: true, Committed: true, CloseSeq: e.Seq}
	place(snap.Committed, stopped)
	next.keepStrays(snap.Strays)
	return next, nil
}

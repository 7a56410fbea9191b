package log

import (
	"errors"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/tenants"
)

// The kinds of entry by which Tenants finish before the others do. They need [Protocol3].
//
// A close may be taken back, but not once a member is at the last rung, even if the log is then lost. So a commit
// comes between the two, and the target is told of it before the finish.
const (
	KindCloseTenants  Kind = "close-tenants"  // no more syncs of their rows, nor new strays among them
	KindReopenTenants Kind = "reopen-tenants" // takes that back
	KindCommitTenants Kind = "commit-tenants" // the close is for good
	KindFinishTenants Kind = "finish-tenants" // they move to tenants.RungFinished
)

// Ending is how far a tenant has come in finishing before the others.
type Ending struct {
	// Closed means that no member may begin a sync of its rows. Committed means that it stays so.
	Closed, Committed bool
	// CloseSeq is the entry that last closed or reopened it.
	CloseSeq int64
	// AuditAt is when the check of the rows began that the close rests on.
	AuditAt time.Time
	// KeepsStrays means that it was closed although the source may hold strays among its rows.
	KeepsStrays bool
}

// Closing reports whether the tenant has begun to finish before the others, and is not yet at the last rung.
func (s Standing) Closing() bool { return s.Closed && s.Rung < tenants.RungFinished }

// RefusesStrays reports whether keys that fit no tenant may no longer be written among the tenant's rows.
func (s Standing) RefusesStrays() bool { return s.Closed && !s.KeepsStrays }

// LeftSource reports whether the tenant has finished before the others, with no stray among its rows. Its part of
// the source is then never read again.
func (s Standing) LeftSource() bool { return s.RefusesStrays() && s.Rung == tenants.RungFinished }

// Closed reports whether a tenant's rows may no longer be synced, by its own close or that of the migration.
func (s *State) Closed(tenant string) bool {
	return s.CloseSeq != 0 || s.Finished() || s.lookup(tenant).Closed
}

// RowsStandSince reports whether a check of rows that began under an entry still applies: none of the tenants has
// moved, been closed or lost its proof to a change of schema since, and the members reported as they do now.
// Here [tenants.Everyone] stands for the named tenants too.
func (s *State) RowsStandSince(under int64, names ...string) bool {
	if slices.Contains(names, tenants.Everyone) {
		names = append(s.Named(), tenants.Everyone)
	}
	return s.UpgradeSeq <= under && !slices.ContainsFunc(names, func(name string) bool {
		standing := s.lookup(name)
		return max(standing.MoveSeq, standing.VoidSeq, standing.CloseSeq) > under || standing.Closing()
	})
}

// end applies an entry by which tenants finish before the others.
func (s *State) end(e *Entry) error {
	switch {
	case s.Protocol < Protocol3:
		return errors.New("tenants finish together before the third protocol")
	case slices.Contains(e.Tenants, tenants.Everyone):
		return errors.New("'*' finishes only with the migration")
	case s.CloseSeq != 0:
		return errors.New("the whole migration is closed")
	}
	if err := s.update(e, e.Tenants, true); err != nil {
		return err
	}
	s.keepStrays(e.Strays)
	return nil
}

// keepStrays marks tenants that the log names.
func (s *State) keepStrays(names []string) {
	for _, name := range names {
		standing := s.Of(name)
		standing.KeepsStrays = true
		s.named[name] = &standing
	}
}

func (s Standing) end(e *Entry) (Standing, error) {
	switch {
	case s.Rung != tenants.RungStopWrite:
		return s, errors.New("it is not at stop-write")
	case e.Kind == KindCloseTenants && !s.Closed:
		s.Ending = Ending{Closed: true, CloseSeq: e.Seq, AuditAt: e.Began}
	case e.Kind == KindReopenTenants && s.Closed && !s.Committed:
		s.Ending = Ending{CloseSeq: e.Seq}
	case e.Kind == KindCommitTenants && s.Closed:
		s.Committed = true
	case e.Kind == KindFinishTenants && s.Committed:
		s.finish(e)
		s.Held = false
		s.Note = ""
	default:
		return s, errors.New("the entry is out of turn")
	}
	return s, nil
}

func (s *Standing) finish(e *Entry) {
	s.Rung = tenants.RungFinished
	s.MoveSeq = e.Seq
	s.MovedAt = e.Time
}

// void takes the tenant's proof away, and with it that of its close. Once that is committed the source has no say.
func (s *Standing) void(e *Entry) {
	if s.Committed {
		return
	}
	s.disprove(e)
	s.VoidSeq = e.Seq
	s.SchemaChanged = s.Rung >= tenants.RungVerify
	if s.Closed {
		s.Ending = Ending{CloseSeq: e.Seq}
	}
}

package log

import (
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/tenants"
)

// An amendment and an abort both stop the migration: every tenant returns to pending, where the target is not
// used, and none may leave it. Once every member has read that, the target is cleared, which a second entry
// records. An amendment then sets up its target, and a third entry lets tenants move again. A migration that was
// aborted is begun again by an amendment.

// Definition is the part of an [Identity] that an amendment can change.
type Definition struct {
	Target  string `json:"target"`
	Key     string `json:"key"`
	Layout  string `json:"layout"`
	Exclude string `json:"exclude,omitempty"`
}

// Definition returns the part of id that can be amended.
func (id Identity) Definition() Definition {
	return Definition{Target: id.Target, Key: id.Key, Layout: id.Layout, Exclude: id.Exclude}
}

// With returns id with another definition.
func (id Identity) With(d Definition) Identity {
	id.Target = d.Target
	id.Key = d.Key
	id.Layout = d.Layout
	id.Exclude = d.Exclude
	return id
}

// Course is what the log says of amendments and aborts.
type Course struct {
	Footprint Footprint
	// Former lists the definitions that the migration once had.
	Former []Definition
	// StopSeq is the last entry that stopped the migration. It stays stopped while Amending or Aborted.
	StopSeq           int64
	Amending, Aborted bool
	// Leftover is set until the target that was in use before has been cleared.
	Leftover *Leftover
	// Renamed means that the amendment reads other tenants from the keys. If not, Resume lists those that it
	// took back from replicate.
	Renamed bool
	Resume  []string
	// Dismantling means that the control table is being removed, so that no process may join.
	Dismantling bool
}

// Stopped reports whether an amendment or an abort keeps every tenant at pending.
func (c *Course) Stopped() bool { return c.Amending || c.Aborted }

// Forbids reports whether an entry would have the target used while the migration is stopped.
func (c *Course) Forbids(kind Kind) bool {
	return c.Stopped() && slices.Contains([]Kind{KindMove, KindJob, KindClose, KindFinish}, kind)
}

// steer applies an entry that changes the course.
func (s *State) steer(e *Entry) error {
	switch {
	case e.Kind == KindAmend:
		return s.amend(e)
	case e.Kind == KindAbort:
		return s.abort(e)
	case e.Kind == KindCleared && s.Leftover != nil:
		s.Leftover = nil
	case e.Kind == KindAmended && s.Amending && s.Leftover == nil:
		return s.resume(e)
	case e.Kind == KindDismantle && s.Aborted && s.Leftover == nil:
		s.Dismantling = true
	default:
		return fmt.Errorf("an entry of kind %q is out of place", e.Kind)
	}
	return nil
}

// stop takes every tenant to pending, with nothing left of its proofs.
func (s *State) stop(e *Entry) error {
	stopped := map[*Standing]*Standing{}
	for tenant, was := range s.All() {
		if was.Rung > tenants.RungReplicate {
			return fmt.Errorf("tenant %q: the migration cannot be stopped at %s", tenant, was.Stage())
		}
		stopped[was] = &Standing{
			MoveSeq: e.Seq, MovedAt: e.Time, NamedSeq: was.NamedSeq,
			Held: was.Held, RolledBack: was.RolledBack, Skipped: was.Skipped, Note: was.Note,
		}
	}
	s.everyone = stopped[s.everyone]
	for tenant, was := range s.named {
		s.named[tenant] = stopped[was]
	}
	s.StopSeq = e.Seq
	s.RollbackSeq = e.Seq
	s.Leftover = e.Leftover
	s.Routes = nil
	return nil
}

func (s *State) abort(e *Entry) error {
	if err := s.stop(e); err != nil {
		return err
	}
	s.Aborted = true
	s.Amending = false
	s.Resume = nil
	s.everyone = &Standing{MoveSeq: e.Seq, MovedAt: e.Time}
	s.named = map[string]*Standing{}
	return nil
}

func (s *State) amend(e *Entry) error {
	if e.Identity == nil || e.Schema == nil || e.Footprint == nil {
		return errors.New("it has no identity, no schema or no footprint")
	}
	if s.Dismantling {
		return errors.New("the control table is being removed")
	}
	resume := slices.Clone(s.Resume)
	for tenant, standing := range s.All() {
		if standing.Rung == tenants.RungReplicate {
			resume = append(resume, tenant)
		}
	}
	slices.Sort(resume)
	if err := s.stop(e); err != nil {
		return err
	}
	s.Resume = resume
	if e.Renames {
		s.rename(e)
	}
	if was := s.Identity.Definition(); !slices.Contains(s.Former, was) {
		s.Former = append(slices.Clip(s.Former), was)
	}
	s.Identity = s.Identity.With(e.Identity.Definition())
	s.LayoutVersion = e.LayoutVersion
	s.Footprint = *e.Footprint
	s.Amending = true
	s.Aborted = false

	order := s.Order.of(familyNames(*e.Schema))
	order.Target = nil
	s.Families = Families{Schema: *e.Schema, Order: order}
	s.SchemaSeq = e.Seq
	return nil
}

// rename forgets the tenants, whose names now stand for other rows or for none. Those that the entry lists
// stay as holds: a skip would leave rows behind that nobody has chosen to.
func (s *State) rename(e *Entry) {
	kept := map[string]*Standing{}
	for _, tenant := range e.Tenants {
		if was := s.named[tenant]; was != nil {
			kept[tenant] = &Standing{MoveSeq: e.Seq, MovedAt: e.Time, NamedSeq: e.Seq, Held: true, Note: was.Note}
		}
	}
	s.named = kept
	s.Renamed = true
	s.Resume = nil
}

// resume ends an amendment, and takes the entry's tenants back to replicate.
func (s *State) resume(e *Entry) error {
	s.Amending = false
	s.Renamed = false
	s.Resume = nil
	return s.update(e, e.Tenants, true)
}

// resume returns a tenant to where an amendment found it, with any hold that it had there.
func (s *Standing) resume(e *Entry) {
	s.Rung = tenants.RungReplicate
	s.MoveSeq = e.Seq
	s.MovedAt = e.Time
	s.ReplicateSeq = e.Seq
}

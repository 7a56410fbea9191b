package log

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/tenants"
)

// State is the fold of the log up to entry Seq. It never changes once returned; the zero State is
// that of an empty log.
type State struct {
	Seq int64
	// At is the time of entry Seq, which tells it from an entry of the same number in another log.
	At            time.Time
	Identity      Identity
	LayoutVersion int
	// Protocol is the one in use, since entry UpgradeSeq. Without Required, no process starts.
	Protocol, Required int
	UpgradeSeq         int64
	// Families are as entry SchemaSeq left them.
	Families
	SchemaSeq int64
	// Timings are as entry TimingSeq left them, or as Identity has them if that is zero.
	Timings   Timings
	TimingSeq int64

	// Routes is empty until the migration has the second protocol. FailoverSeq is the last entry, made at
	// FailoverAt, to say that a table was reached in another cluster.
	Routes      Routes
	FailoverSeq int64
	FailoverAt  time.Time
	// OrderSeq is the last entry that changed the order of families.
	OrderSeq int64

	// RollbackSeq is the last entry that moved any tenant down, and JobSeq the last that began a job.
	RollbackSeq, JobSeq int64
	// CloseSeq is the entry that closed the migration, or zero while it is open.
	CloseSeq int64
	// AuditAt is when the check of the rows began that the close rests on.
	AuditAt time.Time

	Course

	// Lost means that the log has been found older than the target.
	Lost bool
	// RebuildSeq is the entry that last started the log afresh, at RebuiltAt.
	RebuildSeq int64
	RebuiltAt  time.Time

	// Tenants that have had the same history share one Standing, which is never modified.
	everyone *Standing
	named    map[string]*Standing
}

var unmoved = &Standing{}

func (s *State) lookup(tenant string) *Standing {
	if standing, ok := s.named[tenant]; ok {
		return standing
	}
	if s.everyone == nil {
		return unmoved
	}
	return s.everyone
}

// Of returns a tenant's standing. One that the log does not name stands where [tenants.Everyone] does.
func (s *State) Of(tenant string) Standing { return *s.lookup(tenant) }

// Rung returns a tenant's rung.
func (s *State) Rung(tenant string) tenants.Rung { return s.lookup(tenant).Rung }

// LoggedAs returns the name under which the log knows a tenant: its own, or [tenants.Everyone].
func (s *State) LoggedAs(tenant string) string {
	if _, ok := s.named[tenant]; ok {
		return tenant
	}
	return tenants.Everyone
}

// Named returns the tenants that the log names, sorted, without [tenants.Everyone].
func (s *State) Named() []string { return slices.Sorted(maps.Keys(s.named)) }

// All yields [tenants.Everyone] and then each named tenant, in no order.
func (s *State) All() iter.Seq2[string, *Standing] {
	return func(yield func(string, *Standing) bool) {
		if !yield(tenants.Everyone, s.lookup(tenants.Everyone)) {
			return
		}
		for tenant, standing := range s.named {
			if !yield(tenant, standing) {
				return
			}
		}
	}
}

// Finished reports whether the migration has ended.
func (s *State) Finished() bool { return s.Rung(tenants.Everyone) == tenants.RungFinished }

// ErrGap means that entries are missing from a log.
var ErrGap = errors.New("the log has a gap")

// Apply returns the state after entries, which must follow on from s unless one of them is a rebuild.
func (s *State) Apply(entries ...Entry) (*State, error) {
	if len(entries) == 0 {
		return s, nil
	}
	for i, e := range slices.Backward(entries) {
		if e.Kind != KindRebuild {
			continue
		}
		rebuilt, err := s.rebuild(&e)
		if err != nil {
			return nil, fmt.Errorf("log entry %d: %w", e.Seq, err)
		}
		return rebuilt.Apply(entries[i+1:]...)
	}
	next := *s
	next.everyone = s.lookup(tenants.Everyone)
	next.named = maps.Clone(s.named)
	if next.named == nil {
		next.named = map[string]*Standing{}
	}
	for i := range entries {
		e := &entries[i]
		if err := next.apply(e); err != nil {
			return nil, fmt.Errorf("log entry %d: %w", e.Seq, err)
		}
	}
	return &next, nil
}

func (s *State) apply(e *Entry) error {
	if e.Seq != s.Seq+1 {
		return fmt.Errorf("it does not follow entry %d: %w", s.Seq, ErrGap)
	}
	if (e.Kind == KindInit) != (e.Seq == 1) {
		return errors.New("the first entry, and no other, must be an init")
	}
	if s.Forbids(e.Kind) {
		return fmt.Errorf("an entry of kind %q cannot follow an amendment or an abort that has not ended", e.Kind)
	}
	s.Seq = e.Seq
	s.At = e.Time
	switch e.Kind {
	case KindInit:
		if e.Identity == nil || e.Schema == nil {
			return errors.New("it has no identity or no schema")
		}
		s.Identity = *e.Identity
		s.Timings = firstTimings(s.Identity)
		s.Schema = *e.Schema
		s.LayoutVersion = e.LayoutVersion
		s.Protocol = max(1, e.Protocol)
		s.Required = s.Protocol
		s.Routes = e.Routes
		if e.Footprint != nil {
			s.Footprint = *e.Footprint
		}
		s.Order.Created = familyNames(s.Schema)
		s.learnOrder(e)
	case KindRequire:
		s.Required = e.Protocol
	case KindUpgrade:
		s.Protocol = e.Protocol
		s.UpgradeSeq = e.Seq
		s.Routes = e.Routes
		s.learnOrder(e)
		s.reopen() // the rows were checked on the word of members that reported less
	case KindOrder:
		s.learnOrder(e)
	case KindRoutes:
		s.Routes = e.Routes
		if e.Voids {
			s.FailoverSeq = e.Seq
			s.FailoverAt = e.Time
			return s.void(e)
		}
	case KindTiming:
		return s.retime(e)
	case KindLost:
		s.Lost = true
	case KindSchema:
		if e.Schema == nil {
			return errors.New("it has no schema")
		}
		s.SchemaSeq = e.Seq
		voids := s.change(e)
		if voids {
			return s.void(e)
		}
	case KindLayout:
		s.LayoutVersion = e.LayoutVersion
		return s.update(e, append(s.Named(), tenants.Everyone), false)
	case KindFinish:
		return s.update(e, append(s.Named(), tenants.Everyone), false)
	case KindMove:
		if len(e.Tenants) > 0 && e.To < s.Rung(e.Tenants[0]) {
			s.RollbackSeq = e.Seq
		}
		return s.update(e, e.Tenants, true)
	case KindHold, KindRelease, KindSkip, KindUnskip:
		return s.update(e, e.Tenants, true)
	case KindBackfilled, KindProven, KindDiffers:
		return s.update(e, s.withHeirs(e), true)
	case KindClose:
		s.CloseSeq = e.Seq
		s.AuditAt = e.Began
	case KindReopen:
		s.reopen()
	case KindCloseTenants, KindReopenTenants, KindCommitTenants, KindFinishTenants:
		return s.end(e)
	case KindJob:
		s.JobSeq = e.Seq
	case KindAmend, KindAbort, KindCleared, KindAmended, KindDismantle:
		return s.steer(e)
	case KindReset, KindOutdated:
	default:
		return fmt.Errorf("its kind %q is unknown: upgrade btmigrate", e.Kind)
	}
	return nil
}

// void takes every sweep's proof away, and with them that of a close.
func (s *State) void(e *Entry) error {
	s.reopen()
	return s.update(e, append(s.Named(), tenants.Everyone), false)
}

func (s *State) learnOrder(e *Entry) {
	if e.Order == nil {
		return
	}
	before := s.Order
	s.Order = before.With(*e.Order)
	if !slices.Equal(before.Families(), s.Order.Families()) || before.TargetDiffers() != s.Order.TargetDiffers() {
		s.OrderSeq = e.Seq
	}
}

func (s *State) reopen() {
	if !s.Finished() {
		s.CloseSeq = 0
	}
}

// withHeirs adds to a job's tenants those that still followed tenants.Everyone when it began.
func (s *State) withHeirs(e *Entry) []string {
	names := slices.Clone(e.Tenants)
	if slices.Contains(names, tenants.Everyone) {
		for tenant, standing := range s.named {
			if standing.NamedSeq > e.Under {
				names = append(names, tenant)
			}
		}
	}
	return names
}

// update applies e to tenants, each from where it stood before e.
func (s *State) update(e *Entry, names []string, naming bool) error {
	type history struct {
		from  *Standing
		named bool // by this entry
	}
	after := map[history]*Standing{}
	results := make([]*Standing, len(names))
	for i, tenant := range names {
		h := history{from: s.lookup(tenant)}
		h.named = naming && tenant != tenants.Everyone && h.from == s.everyone
		if after[h] == nil {
			standing, err := h.from.apply(e)
			if err != nil {
				return fmt.Errorf("tenant %q: %w", tenant, err)
			}
			if h.named {
				standing.NamedSeq = e.Seq
			}
			after[h] = &standing
		}
		results[i] = after[h]
	}
	for i, tenant := range names {
		if tenant == tenants.Everyone {
			s.everyone = results[i]
		} else {
			s.named[tenant] = results[i]
		}
	}
	return nil
}

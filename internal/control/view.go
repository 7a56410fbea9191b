package control

import (
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// View is the log as a member last read it, with the lease that the read earned.
type View struct {
	*log.State
	// Outdated means that the log has moved to a layout version that this member does not have.
	Outdated bool
	// Renewed is when the poll that gave this view began: it shows every entry appended before then.
	Renewed time.Time

	timing            config.Timing // of the lease, and of writes begun under this view
	stopped           bool          // the member takes no more requests
	leaseEnd, staleAt time.Time     // zero for a view that needs no lease

	// Writes begun under this view: how many are running, whether any was cautious, and until when,
	// in nanoseconds after Renewed, one of unknown outcome may still land.
	running  atomic.Int64
	cautious atomic.Bool
	holdFor  atomic.Int64
}

// past uses both clocks: the monotonic one cannot be set back, and the wall clock goes on while a
// machine is suspended.
func past(now, limit time.Time) bool {
	return !limit.IsZero() && (now.After(limit) || now.UnixNano() > limit.UnixNano())
}

// Lapsed reports whether the lease has run out, so that the driver may have gone on without this
// member.
func (v *View) Lapsed(now time.Time) bool { return past(now, v.leaseEnd) }

var errStale = status.Error(codes.FailedPrecondition,
	"btmigrate: the control table has been out of reach for longer than max_stale, "+
		"so this proxy cannot tell where rows live")

var errStopped = status.Error(codes.FailedPrecondition, "btmigrate: this process has left the migration")

// drainsIn returns how much longer a write that has been begun under v may land.
func (v *View) drainsIn(now time.Time) (left time.Duration) {
	if v.running.Load() > 0 { // first, as a write is marked unknown before it ends
		left = v.timing.Settle()
	}
	return max(left, time.Duration(v.holdFor.Load())-now.Sub(v.Renewed))
}

func (v *View) drained(now time.Time) bool { return v.drainsIn(now) == 0 }

// Look is a view at the moment when a request was routed by it.
type Look struct {
	*View
	// Cautious means that the lease had run out.
	Cautious bool
}

func (v *View) look(now time.Time) (Look, error) {
	if v.stopped {
		return Look{}, errStopped
	}
	if past(now, v.staleAt) {
		return Look{}, errStale
	}
	return Look{View: v, Cautious: v.Lapsed(now)}, nil
}

// Look returns the view by which to route a read. Reads never delay an acknowledgement; what they
// get from the target is checked with [Member.Holds] instead.
func (m *Member) Look() (Look, error) { return m.view.Load().look(time.Now()) }

// View returns the latest view, however old it is.
func (m *Member) View() *View { return m.view.Load() }

// KeepsExpired reports whether a write must leave expired cells in place, as a GC rule may have been relaxed
// without this member hearing of it.
func (m *Member) KeepsExpired() bool {
	return m.View().Lapsed(time.Now()) || (m.keeps != nil && m.keeps())
}

// KeepExpiredWhile gives [Member.KeepsExpired] a further reason. Call it before any write.
func (m *Member) KeepExpiredWhile(keeps func() bool) { m.keeps = keeps }

// Holds reports whether no tenant can have been rolled back by more than one rung since v was
// current. If so, whatever the target has answered under v was true when it answered: the driver
// cannot take a second step down before this member has seen the first, or has lost its lease.
func (m *Member) Holds(v *View) bool {
	current := m.view.Load()
	return current.RollbackSeq == v.RollbackSeq && !current.Lapsed(time.Now()) && !current.stopped
}

// SealsStand reports whether seals are still certain to be on the target. Finishing removes them, so
// a cautious read that found none may conclude nothing from that unless this holds afterwards.
func (m *Member) SealsStand() bool {
	look, err := m.Look()
	return err == nil && look.CloseSeq == 0 && !look.Finished()
}

// Flight is a write in progress. Its member acknowledges no later entry until it has ended.
type Flight struct {
	Look
	// Deadline bounds every attempt at the write, on either table.
	Deadline time.Time
	grace    time.Duration
}

// Begin starts a write under the current view. The caller must call [Flight.End].
func (m *Member) Begin() (Flight, error) {
	v := m.view.Load()
	for v.running.Add(1); m.view.Load() != v; v.running.Add(1) {
		v.running.Add(-1) // replaced meanwhile, and perhaps already found drained
		v = m.view.Load()
	}
	now := time.Now()
	look, err := v.look(now)
	if err != nil {
		v.running.Add(-1)
		return Flight{}, err
	}
	if look.Cautious {
		v.cautious.Store(true)
	}
	return Flight{Look: look, Deadline: now.Add(v.timing.WriteTimeout), grace: v.timing.Grace}, nil
}

// Unknown records that a request with the given deadline has no definite outcome. The write then
// stays in flight until that deadline plus the grace period. It must be called before End.
func (f Flight) Unknown(deadline time.Time) {
	hold := int64(deadline.Sub(f.Renewed) + f.grace)
	for old := f.holdFor.Load(); old < hold && !f.holdFor.CompareAndSwap(old, hold); {
		old = f.holdFor.Load()
	}
}

// End ends the write.
func (f Flight) End() { f.running.Add(-1) }

package catalog

import (
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// Purpose is what tenants are selected for. It decides whether selectors take those that are held,
// rolled back or skipped, which all do but [ForAdvance], and whether they take [tenants.Everyone].
type Purpose int

// The purposes.
const (
	ForAdvance  Purpose = iota // also for a backfill, a sweep or a wait; never takes Everyone
	ForSkip                    // never takes Everyone
	ForStatus                  // never takes Everyone, and makes do with the log if the table is too large to list
	ForHold                    // also for a release or an unskip; takes Everyone
	ForGuard                   // takes Everyone, and makes do with the log as ForStatus does
	ForRollback                // takes Everyone once it has moved, and makes do with the log if the source fails
	ForReset                   // takes Everyone once it has moved, and leaves out tenants that are not pending
)

// onlyLooks reports whether the purpose is to watch tenants, rather than to change them.
func (p Purpose) onlyLooks() bool { return p == ForStatus || p == ForGuard }

// everyone reports whether '*' can stand in for its followers, and whether it is wanted where it is now.
func (p Purpose) everyone(s log.Standing) (standsIn, wanted bool) {
	switch p {
	case ForHold, ForGuard:
		return true, true
	case ForRollback:
		return true, underWay(s)
	case ForReset:
		return true, s.MoveSeq > 0
	}
	return false, false
}

func underWay(s log.Standing) bool { return s.Rung > tenants.RungPending }

// keepPending drops the tenants whose rows a reset must not clear. If that is all of them it drops
// none: the job then refuses them, and says how to roll them back.
func (s *selecting) keepPending(names []string) []string {
	var pending, moving []string
	for _, name := range names {
		if underWay(s.state.Of(name)) {
			moving = append(moving, name)
		} else {
			pending = append(pending, name)
		}
	}
	if len(pending) == 0 {
		return names
	}
	if len(moving) > 0 {
		s.notef("Not pending, so their rows stay in the target: %s", text.Some(moving))
	}
	return pending
}

// noteLeftByEveryone warns that a reset of '*' leaves the tenants that were rolled back by name.
func (s *selecting) noteLeftByEveryone(names []string) {
	if !has(names, tenants.Everyone) {
		return
	}
	left := slices.DeleteFunc(s.state.Named(), func(name string) bool {
		return has(names, name) || underWay(s.state.Of(name)) || s.state.Of(name).MoveSeq == 0
	})
	if len(left) > 0 {
		s.notef("'*' does not include %s, which the log names. To clear every pending tenant: %s",
			text.Some(left), suggest.Reset.Line(s.control.Config(), "--all"))
	}
}

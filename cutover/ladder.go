package cutover

import (
	"time"

	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// step is one move of one rung.
type step struct {
	tenants []string
	to      tenants.Rung
}

// nextStep returns the tenants that are furthest from goal, which move first, so that tenants from
// different rungs join up on the way. It has no tenants once none is short of goal in that direction.
func nextStep(state *log.State, names []string, goal tenants.Rung, up bool) step {
	from := goal
	for _, name := range names {
		if rung := state.Rung(name); up {
			from = min(from, rung)
		} else {
			from = max(from, rung)
		}
	}
	s := step{to: from + 1}
	if !up {
		s.to = from - 1
	}
	for _, name := range names {
		if from != goal && state.Rung(name) == from {
			s.tenants = append(s.tenants, name)
		}
	}
	return s
}

// lastMove returns the latest entry that members must have taken in before any of names moves on.
func lastMove(state *log.State, names []string) (seq int64, at time.Time) {
	for _, name := range names {
		if s := state.Of(name); max(s.MoveSeq, s.ReplicateSeq) > seq {
			seq = max(s.MoveSeq, s.ReplicateSeq)
			at = s.MovedAt
		}
	}
	return seq, at
}

package overview

import (
	"math"
	"strconv"

	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func shadowOf(c evidence.Counts) *status.Shadow {
	if c.Compared()+c.Errors == 0 {
		return nil
	}
	return &status.Shadow{
		Compared: c.Compared(), Mismatched: c.Mismatched(), Errors: c.Errors,
		Missing: c.Missing, Extra: c.Extra, Different: c.Different, Unswept: c.Unswept,
		MatchRate: c.MatchRate(), SourceP95: c.Source.Quantile(0.95), TargetP95: c.Target.Quantile(0.95),
	}
}

// nextStage returns the stage above a tenant's, if it can be advanced to one.
func nextStage(s log.Standing) tenants.Stage {
	if s.Rung >= tenants.RungStopWrite || s.Skipped {
		return ""
	}
	if next := s.Rung + 1; !next.Transient() {
		return next.Stage()
	}
	return (s.Rung + 2).Stage()
}

// movingTo returns where a tenant between two stages is bound.
func movingTo(s log.Standing) tenants.Stage {
	switch {
	case !s.Rung.Transient():
		return ""
	case s.RolledBack:
		return s.Stage()
	}
	return nextStage(s)
}

func tenantStatus(name string, s *Tenant) status.Tenant {
	var stuck []status.FailedKey
	for _, r := range s.Evidence.Stuck {
		stuck = append(stuck, status.FailedKey{Key: string(r.Key), Reason: string(r.Why)})
	}
	return status.Tenant{
		ID: name, Stage: s.Stage(), Since: s.MovedAt, MovingTo: movingTo(s.Standing),
		FollowsEveryone: s.NamedSeq == 0 && name != tenants.Everyone,
		Held:            s.Held, RolledBack: s.RolledBack, Skipped: s.Skipped, Note: s.Note,
		Shadow: shadowOf(s.Evidence.Counts), Stuck: stuck, HotRow: string(s.Evidence.Crowded.What),
		ExcludedReads: s.Evidence.ExcludedReads, ExcludedWrites: s.Evidence.ExcludedWrites,
	}
}

// Percent formats a match rate. It rounds down, so that only a perfect rate shows as 100%.
func Percent(rate float64) string {
	return strconv.FormatFloat(math.Floor(rate*1e6+1e-6)/1e4, 'f', -1, 64) + "%"
}

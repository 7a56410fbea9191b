package cutover

import (
	"time"

	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// DetailLimit is the most tenants for which a [Status] spells out each one's gates and next command.
// In a longer one they are found in [Status.Groups].
const DetailLimit = 1000

// TenantStatus is where one tenant stands, and what stands between it and the next stage.
type TenantStatus struct {
	ID    string        `json:"id"`
	Stage tenants.Stage `json:"stage"`
	// Since is when it last moved.
	Since time.Time `json:"since,omitzero"`
	// MovingTo is set while a move is under way, or was interrupted, between two stages.
	MovingTo tenants.Stage `json:"moving_to,omitempty"`
	// FollowsEveryone means that the log does not name it, so that all of this is [tenants.Everyone]'s.
	FollowsEveryone bool `json:"follows_everyone,omitempty"`

	Held       bool `json:"held,omitempty"`
	RolledBack bool `json:"rolled_back,omitempty"`
	Skipped    bool `json:"skipped,omitempty"`
	// Note is the reason given for the hold, rollback or skip.
	Note string `json:"note,omitempty"`

	// Shadow is nil if no read has been compared.
	Shadow *Shadow `json:"shadow,omitempty"`
	// ExcludedReads and ExcludedWrites count its requests that touched data which is left out.
	ExcludedReads  int64 `json:"excluded_reads,omitempty"`
	ExcludedWrites int64 `json:"excluded_writes,omitempty"`

	// Stuck lists the latest few of its rows that proxies could not copy to the target.
	Stuck []FailedKey `json:"stuck,omitempty"`

	// BlockedBy names the gate to see to: the first that is shut, but the soak only if no other is.
	BlockedBy string `json:"blocked_by,omitempty"`
	// Gates are those into NextStage, and Next is what to do. See [DetailLimit].
	NextStage tenants.Stage `json:"next_stage,omitempty"`
	Gates     []Gate        `json:"gates,omitempty"`
	Next      string        `json:"next,omitempty"`
}

// Shadow is what came of comparing the application's reads on both sides.
type Shadow struct {
	Compared   int64 `json:"compared"`
	Mismatched int64 `json:"mismatched"`
	Errors     int64 `json:"errors"`
	// Missing, Extra, Different and Unswept add up to Mismatched. Unswept differences were met before
	// the sweep, which is there to repair them.
	Missing   int64 `json:"missing,omitempty"`
	Extra     int64 `json:"extra,omitempty"`
	Different int64 `json:"different,omitempty"`
	Unswept   int64 `json:"unswept,omitempty"`
	// MatchRate counts errors against it.
	MatchRate float64 `json:"match_rate"`
	// SourceP95 and TargetP95 time the same reads on each side.
	SourceP95 time.Duration `json:"source_p95_ns,omitempty"`
	TargetP95 time.Duration `json:"target_p95_ns,omitempty"`
}

// Unexplained returns the mismatches that an unfinished sweep does not account for. s may be nil.
func (s *Shadow) Unexplained() int64 {
	if s == nil {
		return 0
	}
	return s.Mismatched - s.Unswept
}

func shadowOf(c evidence.Counts) *Shadow {
	if c.Compared()+c.Errors == 0 {
		return nil
	}
	return &Shadow{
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

func tenantStatus(name string, s *subject) TenantStatus {
	var stuck []FailedKey
	for _, r := range s.evidence.Stuck {
		stuck = append(stuck, FailedKey{Key: string(r.Key), Reason: string(r.Why)})
	}
	return TenantStatus{
		Stuck: stuck,
		ID:    name, Stage: s.Stage(), Since: s.MovedAt, MovingTo: movingTo(s.Standing),
		FollowsEveryone: s.NamedSeq == 0 && name != tenants.Everyone,
		Held:            s.Held, RolledBack: s.RolledBack, Skipped: s.Skipped, Note: s.Note,
		Shadow: shadowOf(s.evidence.Counts), ExcludedReads: s.evidence.ExcludedReads, ExcludedWrites: s.evidence.ExcludedWrites,
	}
}

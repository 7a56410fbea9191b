package status

import (
	"time"

	"github.com/btmigrate/btmigrate/tenants"
)

// DetailLimit is the most tenants for which a [Migration] spells out each one's gates and next command.
// In a longer one they are found in [Migration.Groups].
const DetailLimit = 1000

// Tenant is where one tenant stands, and what stands between it and the next stage.
type Tenant struct {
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
	// HotRow is a row of its that is written so often that, under this layout, writes may fail from stop-write on.
	HotRow string `json:"hot_row,omitempty"`

	// BlockedBy names the gate to see to: the first that is shut, but the soak only if no other is.
	BlockedBy tenants.Gate `json:"blocked_by,omitempty"`
	// Gates are those into NextStage, and Next is what to do. See [DetailLimit].
	NextStage tenants.Stage `json:"next_stage,omitempty"`
	Gates     []Gate        `json:"gates,omitempty"`
	Next      string        `json:"next,omitempty"`
}

// Gate is one condition for a move, as it stands for one tenant.
type Gate struct {
	Name   tenants.Gate `json:"name"`
	Passed bool         `json:"passed"`
	// Figure is what was found, and Threshold what is needed.
	Figure    string `json:"figure"`
	Threshold string `json:"threshold"`
	// Next says how to open a gate that is shut.
	Next string `json:"next,omitempty"`
	// MayOpen is set for a gate that is shut, but may open with nothing but time and traffic.
	MayOpen bool `json:"may_open,omitempty"`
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
	// MatchRate counts errors against it, so it is zero if there have been nothing but errors.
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

// Sample is the shadow reads of all tenants from Time until the next sample.
type Sample struct {
	Time time.Time `json:"time"`
	Shadow
}

package status

import (
	"github.com/btmigrate/btmigrate/tenants"
)

// Condition sums up how a tenant is doing.
type Condition string

// The conditions, worst first.
const (
	Mismatched Condition = "mismatched"  // shadow reads have found differences that no sweep was due to repair
	RolledBack Condition = "rolled-back" // and not released or advanced since
	Blocked    Condition = "blocked"     // by a gate that takes a diagnosis to open
	Moving     Condition = "moving"      // between two stages
	Waiting    Condition = "waiting"     // for a backfill, a sweep or the soak
	Ready      Condition = "ready"       // every gate into the next stage is open
	Held       Condition = "held"
	Skipped    Condition = "skipped"
	Done       Condition = "done" // at stop-write, or finished
)

// Trouble reports whether somebody should look into it.
func (c Condition) Trouble() bool { return c == Mismatched || c == RolledBack || c == Blocked }

// Condition sums up how the tenant is doing.
func (t *Tenant) Condition() Condition {
	routine := t.BlockedBy == tenants.GateSoak || t.BlockedBy == tenants.GateBackfill ||
		t.BlockedBy == tenants.GateSweep
	switch {
	case t.Skipped:
		return Skipped
	case t.Stage == tenants.StopWrite || t.Stage == tenants.Finished:
		return Done
	case t.Shadow.Unexplained() > 0:
		return Mismatched
	case t.RolledBack:
		return RolledBack
	case t.Held && t.BlockedBy != "":
		return Held
	case t.BlockedBy != "" && !routine:
		return Blocked
	case t.MovingTo != "":
		return Moving
	case routine:
		return Waiting
	}
	return Ready
}

// Group is the tenants that share a stage, a condition, the gate that blocks them and any job that is
// opening it.
type Group struct {
	Stage     tenants.Stage `json:"stage"`
	Condition Condition     `json:"condition"`
	Count     int           `json:"count"`
	// Examples names the first few, worst first.
	Examples []string `json:"examples"`
	// Gate is the blocking gate, if there is one, and Note the reason for a hold, rollback or skip.
	// They and Shadow are those of the first of Examples.
	Shadow    *Shadow       `json:"shadow,omitempty"`
	Gate      *Gate         `json:"gate,omitempty"`
	Note      string        `json:"note,omitempty"`
	NextStage tenants.Stage `json:"next_stage,omitempty"`
	Next      string        `json:"next,omitempty"`
}

package cutover

import (
	"cmp"
	"slices"

	"github.com/btmigrate/btmigrate/tenants"
)

// Condition sums up how a tenant is doing.
type Condition string

// The conditions, worst first.
const (
	IsMismatched Condition = "mismatched"  // shadow reads have found differences that no sweep was due to repair
	IsRolledBack Condition = "rolled-back" // and not released or advanced since
	IsBlocked    Condition = "blocked"     // by a gate that takes a diagnosis to open
	IsMoving     Condition = "moving"      // between two stages
	IsWaiting    Condition = "waiting"     // for a backfill, a sweep or the soak
	IsReady      Condition = "ready"       // every gate into the next stage is open
	IsHeld       Condition = "held"
	IsSkipped    Condition = "skipped"
	IsDone       Condition = "done" // at stop-write, or finished
)

var conditions = []Condition{IsMismatched, IsRolledBack, IsBlocked, IsMoving, IsWaiting, IsReady, IsHeld, IsSkipped, IsDone}

// Trouble reports whether somebody should look into it.
func (c Condition) Trouble() bool { return c == IsMismatched || c == IsRolledBack || c == IsBlocked }

// Condition sums up how the tenant is doing.
func (t *TenantStatus) Condition() Condition {
	routine := t.BlockedBy == GateSoak || t.BlockedBy == backfillGate.name || t.BlockedBy == sweepGate.name
	switch {
	case t.Skipped:
		return IsSkipped
	case t.Stage == tenants.StopWrite || t.Stage == tenants.Finished:
		return IsDone
	case t.Shadow.Unexplained() > 0:
		return IsMismatched
	case t.RolledBack:
		return IsRolledBack
	case t.Held && t.BlockedBy != "":
		return IsHeld
	case t.BlockedBy != "" && !routine:
		return IsBlocked
	case t.MovingTo != "":
		return IsMoving
	case routine:
		return IsWaiting
	}
	return IsReady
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

// groupExamples is one more than a suggested command spells out.
const groupExamples = 11

type groupKey struct {
	stage     tenants.Stage
	condition Condition
	gate      string
	job       *JobStatus // that is on its way to opening the gate
}

// gathering is a group being counted.
type gathering struct {
	count int
	worst []*TenantStatus
}

func (g *gathering) add(t *TenantStatus) {
	g.count++
	at := len(g.worst)
	for at > 0 && worse(t, g.worst[at-1]) {
		at--
	}
	if at < groupExamples {
		g.worst = slices.Insert(g.worst, at, t)[:min(g.count, groupExamples)]
	}
}

// worse orders two tenants of one group.
func worse(a, b *TenantStatus) bool {
	var x, y Shadow
	if a.Shadow != nil {
		x = *a.Shadow
	}
	if b.Shadow != nil {
		y = *b.Shadow
	}
	switch a.BlockedBy {
	case GateSoak:
		return a.Since.After(b.Since)
	case GateLatency:
		return x.TargetP95 > y.TargetP95
	}
	return cmp.Or(cmp.Compare(x.Unexplained(), y.Unexplained()), cmp.Compare(x.Errors, y.Errors)) > 0
}

// describe fills in the status's tenants, and their counts by stage and by group.
func (a *appraisal) describe(names []string) {
	s, found := a.status, map[groupKey]*gathering{}
	s.Everyone = a.tenant(tenants.Everyone, true)
	s.Tenants = make([]TenantStatus, len(names))
	for i, name := range names {
		t := &s.Tenants[i]
		*t = a.tenant(name, len(names) <= DetailLimit)
		key := groupKey{t.Stage, t.Condition(), t.BlockedBy, a.jobFor(name, t.BlockedBy)}
		if found[key] == nil {
			found[key] = &gathering{}
		}
		found[key].add(t)
	}
	s.Groups = make([]Group, 0, len(found))
	byStage := map[tenants.Stage]int{}
	for key, g := range found {
		s.Groups = append(s.Groups, a.group(key, g))
		byStage[key.stage] += g.count
	}
	slices.SortFunc(s.Groups, func(a, b Group) int {
		return cmp.Or(slices.Index(conditions, a.Condition)-slices.Index(conditions, b.Condition),
			cmp.Compare(b.Stage.Rung(), a.Stage.Rung()), b.Count-a.Count, slices.Compare(a.Examples, b.Examples))
	})
	for _, stage := range tenants.Stages() {
		s.Stages = append(s.Stages, StageCount{Stage: stage, Tenants: byStage[stage]})
	}
}

func (a *appraisal) group(key groupKey, found *gathering) Group {
	g := Group{Stage: key.stage, Condition: key.condition, Count: found.count, Shadow: found.worst[0].Shadow}
	for _, t := range found.worst {
		g.Examples = append(g.Examples, t.ID)
	}
	s := a.subject(g.Examples[0])
	s.names = g.Examples
	blocker := a.blocker(&s)
	if blocker != nil {
		gate := blocker.describe(a.facts, &s)
		g.Gate = &gate
	}
	g.Note = s.Note
	g.NextStage = nextStage(s.Standing)
	g.Next = a.next(g.Examples[0], &s, blocker)
	return g
}

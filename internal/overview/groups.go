package overview

import (
	"cmp"
	"slices"

	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// conditions lists them worst first.
var conditions = []status.Condition{
	status.Mismatched, status.RolledBack, status.Blocked, status.Moving, status.Waiting,
	status.Ready, status.Held, status.Skipped, status.Done,
}

// groupExamples is one more than a suggested command spells out.
const groupExamples = 11

type groupKey struct {
	stage     tenants.Stage
	condition status.Condition
	gate      tenants.Gate
	job       *status.Job // that is on its way to opening the gate
}

// groupCount counts the tenants of a group, and keeps the worst few.
type groupCount struct {
	count int
	worst []*status.Tenant
}

func (g *groupCount) add(t *status.Tenant) {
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
func worse(a, b *status.Tenant) bool {
	var x, y status.Shadow
	if a.Shadow != nil {
		x = *a.Shadow
	}
	if b.Shadow != nil {
		y = *b.Shadow
	}
	switch a.BlockedBy {
	case tenants.GateSoak:
		return a.Since.After(b.Since)
	case tenants.GateLatency:
		return x.TargetP95 > y.TargetP95
	}
	return cmp.Or(cmp.Compare(x.Unexplained(), y.Unexplained()), cmp.Compare(x.Errors, y.Errors)) > 0
}

// describe fills in the status's tenants, and their counts by stage and by group.
func (d *describer) describe(s *status.Migration, names []string) {
	found := map[groupKey]*groupCount{}
	s.Everyone = d.tenant(tenants.Everyone, true)
	s.Tenants = make([]status.Tenant, len(names))
	for i, name := range names {
		t := &s.Tenants[i]
		*t = d.tenant(name, len(names) <= status.DetailLimit)
		key := groupKey{t.Stage, t.Condition(), t.BlockedBy, d.jobFor(name, t.BlockedBy)}
		if found[key] == nil {
			found[key] = &groupCount{}
		}
		found[key].add(t)
	}
	s.Groups = make([]status.Group, 0, len(found))
	byStage := map[tenants.Stage]int{}
	for key, g := range found {
		s.Groups = append(s.Groups, d.group(key, g))
		byStage[key.stage] += g.count
	}
	slices.SortFunc(s.Groups, func(a, b status.Group) int {
		return cmp.Or(slices.Index(conditions, a.Condition)-slices.Index(conditions, b.Condition),
			cmp.Compare(b.Stage.Rung(), a.Stage.Rung()), b.Count-a.Count, slices.Compare(a.Examples, b.Examples))
	})
	for _, stage := range tenants.Stages() {
		s.Stages = append(s.Stages, status.StageCount{Stage: stage, Tenants: byStage[stage]})
	}
}

func (d *describer) group(key groupKey, found *groupCount) status.Group {
	g := status.Group{Stage: key.stage, Condition: key.condition, Count: found.count, Shadow: found.worst[0].Shadow}
	for _, t := range found.worst {
		g.Examples = append(g.Examples, t.ID)
	}
	s := d.readings.Tenant(g.Examples[0])
	s.Names = g.Examples
	g.Gate = findGate(d.gates.Describe(&s), key.gate)
	g.Note = s.Note
	g.NextStage = nextStage(s.Standing)
	g.Next = d.next(&s, g.Gate)
	return g
}

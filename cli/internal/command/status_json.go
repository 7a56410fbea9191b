package command

import (
	"slices"

	"github.com/btmigrate/btmigrate/cutover"
)

// prepareStatusJSON rewrites s in place as every JSON result is written: names as [jsonName] has
// them, and suggested commands with this run's -f.
func (a *app) prepareStatusJSON(s *cutover.Status) {
	name := func(name *string) {
		encoded, _ := jsonName(*name).MarshalText() // it cannot fail
		*name = string(encoded)
	}
	names := func(list *[]string) {
		*list = slices.Clone(*list)
		for i := range *list {
			name(&(*list)[i])
		}
	}
	tenant := func(t *cutover.TenantStatus) {
		name(&t.ID)
		if t.Next != "" {
			t.Next = a.suggest(t.Next)
		}
		for i := range t.Gates {
			t.Gates[i].Next = a.suggest(t.Gates[i].Next)
		}
	}
	s.Next = a.suggest(s.Next)
	tenant(&s.Everyone)
	for i := range s.Tenants {
		tenant(&s.Tenants[i])
	}
	for i := range s.Groups {
		g := &s.Groups[i]
		names(&g.Examples)
		g.Next = a.suggest(g.Next)
		if g.Gate != nil {
			g.Gate.Next = a.suggest(g.Gate.Next)
		}
	}
	for i := range s.Jobs {
		names(&s.Jobs[i].Tenants)
		for k := range s.Jobs[i].FailedKeys {
			name(&s.Jobs[i].FailedKeys[k].Key)
		}
	}
	if e := s.Exclusions; e != nil {
		names(&e.ReadBy)
		names(&e.WrittenBy)
	}
}

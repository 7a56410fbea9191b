package command

import (
	"slices"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cutover"
)

// prepareStatusJSON rewrites s in place as every JSON result is written: names as [jsonName] has them.
func prepareStatusJSON(s *cutover.Status) {
	name := func(name *string) {
		encoded, _ := output.Name(*name).MarshalText() // it cannot fail
		*name = string(encoded)
	}
	names := func(list *[]string) {
		*list = slices.Clone(*list)
		for i := range *list {
			name(&(*list)[i])
		}
	}
	name(&s.Everyone.ID)
	for i := range s.Tenants {
		name(&s.Tenants[i].ID)
	}
	for i := range s.Groups {
		names(&s.Groups[i].Examples)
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

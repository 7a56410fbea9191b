package tenants_test

import (
	"slices"
	"testing"

	"github.com/btmigrate/btmigrate/tenants"
)

func TestTheOrderOfFamiliesFitsEveryRowSeen(t *testing.T) {
	for name, c := range map[string]struct {
		seen    tenants.FamilyOrder
		want    []string
		differs bool
	}{
		"no row":           {want: []string{"a", "b", "c"}},
		"a chain of pairs": {seen: tenants.FamilyOrder{Source: [][2]string{{"b", "a"}, {"c", "b"}}}, want: []string{"c", "b", "a"}},
		"a foreign family": {seen: tenants.FamilyOrder{Source: [][2]string{{"x", "a"}}}, want: []string{"a", "b", "c"}},
		"a contradiction":  {seen: tenants.FamilyOrder{Source: [][2]string{{"a", "b"}, {"b", "a"}}}, want: []string{"c", "a", "b"}},
		"another target":   {seen: tenants.FamilyOrder{Target: [][2]string{{"c", "a"}}}, want: []string{"a", "b", "c"}, differs: true},
	} {
		order := tenants.FamilyOrder{Created: []string{"a", "b", "c"}}.With(c.seen)
		if got := order.Families(); !slices.Equal(got, c.want) || order.TargetDiffers() != c.differs {
			t.Errorf("%s: the order is %q, and the target differs: %v", name, got, order.TargetDiffers())
		}
	}
}

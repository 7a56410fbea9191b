package log_test

import (
	"slices"
	"testing"

	"github.com/btmigrate/btmigrate/internal/control/log"
)

func TestTheOrderOfFamiliesFitsEveryRowSeen(t *testing.T) {
	for name, c := range map[string]struct {
		seen    log.FamilyOrder
		want    []string
		differs bool
	}{
		"no row": {want: []string{"a", "b", "c"}},
		"a chain of pairs": {
			seen: log.FamilyOrder{Source: [][2]string{{"b", "a"}, {"c", "b"}}}, want: []string{"c", "b", "a"},
		},
		"a foreign family": {seen: log.FamilyOrder{Source: [][2]string{{"x", "a"}}}, want: []string{"a", "b", "c"}},
		"a contradiction": {
			seen: log.FamilyOrder{Source: [][2]string{{"a", "b"}, {"b", "a"}}}, want: []string{"c", "a", "b"},
		},
		"another target": {
			seen: log.FamilyOrder{Target: [][2]string{{"c", "a"}}}, want: []string{"a", "b", "c"}, differs: true,
		},
	} {
		order := log.FamilyOrder{Created: []string{"a", "b", "c"}}.With(c.seen)
		if got := order.Families(); !slices.Equal(got, c.want) || order.TargetDiffers() != c.differs {
			t.Errorf("%s: the order is %q, and the target differs: %v", name, got, order.TargetDiffers())
		}
	}
}

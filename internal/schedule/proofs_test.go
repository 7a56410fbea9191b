package schedule

import (
	"testing"

	"github.com/btmigrate/btmigrate/config"
)

func TestAJobKeepsToItsTenantsIfTheyLeadEachKey(t *testing.T) {
	for _, c := range []struct {
		cfg   config.Config
		whole bool
	}{
		{config.Config{Key: "{tenant}#{user}"}, false},
		{config.Config{Key: "{tenant:4}{user}"}, false},
		{config.Config{Shapes: []config.Shape{{Key: "a#{tenant}#{n}"}, {Key: "b#{tenant}#{n}"}, {Key: "{rest}"}}}, false},
		{config.Config{Shapes: []config.Shape{{Key: "a#{tenant}#{n}"}, {Key: "b#{n}#{tenant}"}}}, true},
		{config.Config{Key: "{user}#{tenant}"}, true},
		{config.Config{Key: "{user}#{day}", Tenant: "{hash(user)%100}"}, true},
		{config.Config{Key: "{user}#{day}"}, true},
	} {
		if got := MayScanWholeTable(c.cfg, []string{"acme"}); got != c.whole {
			t.Errorf("%s may be scanned whole: %t", c.cfg.KeyText(), got)
		}
	}
}

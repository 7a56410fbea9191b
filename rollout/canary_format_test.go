package rollout

import (
	"maps"
	"slices"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
)

func TestBaselineFormat(t *testing.T) {
	totals := traffic{"acme": {Requests: 100, Failures: 7}, "odd\xff": {Failures: 1}, "well": {Requests: 5}}
	b, err := decodeBaseline(golden.Check(t, "canary.v1.json", newBaseline(42, totals).encode()))
	delete(totals, "well")
	if err != nil || b.Release != 42 || !maps.Equal(b.traffic(), totals) {
		t.Errorf("got %+v, %v", b, err)
	}
	if _, err := decodeBaseline([]byte(`{"format":2}`)); err == nil {
		t.Error("a later format was read")
	}
}

func TestCanaryJudgesQuietTenantsTogether(t *testing.T) {
	c := &canary{session: &session{cfg: config.Default()}}
	totals := traffic{"busy": {Requests: 1e6, Failures: 90}, "well": {Requests: 9}, "a": {Requests: 1, Failures: 1}}
	judge := func() []string {
		failing, _ := c.judge(slices.Sorted(maps.Keys(totals)), totals, nil)
		return failing
	}
	if failing := judge(); len(failing) > 0 {
		t.Errorf("one failure condemns %q", failing)
	}
	totals["b"] = totals["a"]
	totals["c"] = totals["a"]
	if failing := judge(); !slices.Equal(failing, []string{"a", "b", "c"}) {
		t.Errorf("got %q", failing)
	}
}

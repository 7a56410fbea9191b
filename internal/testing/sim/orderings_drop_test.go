package sim

import (
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about the rows that DropRowRange must find.

func (s *stage) dropTenant(app *testbed.App) {
	admin, err := app.Proxy.AdminClient(s.Ctx)
	s.check(err)
	if err == nil {
		s.check(admin.DropRowRange(s.Ctx, testbed.Source, "acme#"))
	}
}

func (s *stage) expectNoRows() {
	s.t.Helper()
	if rows := s.Dump(s.other, bigtable.PrefixRange("acme#")); len(rows) > 0 {
		s.t.Errorf("the drop left %q", rows)
	}
}

func TestRuleACautiousDropFindsARowAtHomeInTheTarget(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.Set(s.other, "acme#u2#p1", "only in the target")
		s.dropTenant(s.unlucky)
		s.expectNoRows()
	})
}

func TestRuleADropFindsARowThatHasOnlyAnIntent(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Source, "ReadRows"))
		s.deny(calls(testbed.Target, "CheckAndMutateRow"))
		s.Set(s.unlucky, "acme#u2#p1", "only in the source")
		s.Force(tenants.RungStopWrite, tenants.Everyone)
		s.dropTenant(s.other)
		s.expectNoRows()
	})
}

func TestRuleADropOutlastsASyncAndARollback(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		release := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
		s.dropTenant(s.other)
		s.pause()
		release()
		s.expectNoRows()
		s.Rollback(tenants.Pending, tenants.Everyone)
		s.expectNoRows()
	})
}

package sim

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// These orderings are about a tenant that finishes before the others.

func (s *stage) tryFinishTenant() error {
	_, err := s.Driver().FinishTenants(s.Ctx, []string{"acme"}, cutover.FinishOptions{})
	return err
}

func (s *stage) finishTenant() { s.check(s.tryFinishTenant()) }

// appending matches the attempts to append an entry of a kind.
func appending(kind log.Kind) emulator.Match {
	ofKind := func(req proto.Message) bool {
		wire, _ := proto.Marshal(req)
		return bytes.Contains(wire, fmt.Appendf(nil, `"kind":%q`, kind))
	}
	return emulator.Match{Table: testbed.Control, Method: "CheckAndMutateRow", When: ofKind}
}

func TestRuleNoSyncBeginsAfterATenantsClose(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		sync := s.worker()
		s.Driver()
		commit := s.hold(appending(log.KindCommitTenants), s.finishTenant)
		late := s.Server.Inject(emulator.Fault{Match: calls(testbed.Target, "CheckAndMutateRow"), Late: s.nearlyTooLate()})
		sync()
		late()
		commit()
		s.Set(s.other, key, "second")
		time.Sleep(s.nearlyTooLate())
		s.expect(s.other, "second")
		sync()
		s.expect(s.other, "second")
	})
}

func TestRuleATenantsFinishWaitsOutSyncs(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		release := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
		s.Driver()
		s.meanwhile(s.finishTenant)
		time.Sleep(s.nearlyTooLate())
		s.Set(s.other, key, "second")
		release()
		s.expect(s.other, "second")
	})
}

func TestRuleATenantsFinishWaitsForACautiousProxy(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		_ = s.tryFinishTenant() // what matters is where the next writes go
		s.grow(s.other, " second")
		s.grow(s.unlucky, " third")
		s.expect(s.other, "first second third")
	})
}

func TestRuleATenantsFinishWaitsForAProxyThatMissedTheClose(t *testing.T) {
	playUnder(t, "copy", tenants.StopWrite, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		_ = s.tryFinishTenant()
		s.Set(s.unlucky, "acme#stray", "kept")
		if rows := s.Dump(s.other, bigtable.PrefixRange("acme#")); len(rows) != 2 {
			s.t.Errorf("a scan gives %q", rows)
		}
	})
}

func TestRuleAProxyThatLastSawATenantsCloseWritesBesideTheLastRung(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		s.Driver()
		finish := s.hold(appending(log.KindFinishTenants), s.finishTenant)
		s.deny(calls(testbed.Control, ""))
		finish()
		s.grow(s.other, " second")
		s.grow(s.unlucky, " third")
		s.grow(s.other, " fourth")
		s.expect(s.unlucky, "first second third fourth")
	})
}

func TestRuleAFirstWriteSeesOneOfItsTenantsLastRung(t *testing.T) {
	playUnder(t, "pack", tenants.StopWrite, func(s *stage) {
		s.Driver()
		finishing := s.Server.Hold(appending(log.KindFinishTenants))
		s.meanwhile(s.finishTenant)
		s.t.Cleanup(finishing.Release)
		<-finishing.Arrived()
		release := s.hold(storing(), func() { s.growEach(s.unlucky, "+", "d") })
		finishing.Release()
		time.Sleep(2 * s.Config.Timing.Poll)
		s.grow(s.other, "a")
		release()
		s.expectBoth("firsta+", "")
	})
}

func TestRuleARebuiltLogKeepsATenantFinished(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		s.finishTenant()
		s.Set(s.other, key, "second")
		fresh := s.loseAndRebuildLog()
		s.worker()()
		s.expect(fresh, "second")
	})
}

func TestRuleAFailoverDoesNotReopenAFinishedTenant(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		s.finishTenant()
		s.Set(s.other, key, "second")
		s.Append(log.Entry{Kind: log.KindRoutes, Routes: s.State().Routes, Voids: true})
		s.worker()()
		s.expect(s.other, "second")
		s.Sweep(tenants.Everyone, "acme")
		s.finish()
		s.expect(s.other, "second")
	})
}

func TestRuleAStrayWrittenDuringATenantsAuditReopensIt(t *testing.T) {
	playUnder(t, "copy", tenants.StopWrite, func(s *stage) {
		var err error
		s.Driver()
		closeIt := s.hold(appending(log.KindCloseTenants), func() { err = s.tryFinishTenant() })
		s.Set(s.other, "acme#stray", "kept")
		closeIt()
		if rows := s.Dump(s.other, bigtable.PrefixRange("acme#")); len(rows) != 2 || !errors.Is(err, verify.ErrDifferences) {
			s.t.Errorf("finishing gave %v, and a scan gives %q", err, rows)
		}
	})
}

func TestRuleNoStrayIsWrittenAfterATenantsClose(t *testing.T) {
	playUnder(t, "copy", tenants.StopWrite, func(s *stage) {
		s.finishTenant()
		if s.other.Apply(s.Ctx, "acme#stray", testbed.SetValue("hidden")) == nil {
			s.t.Error("a write was acknowledged that no scan would find")
		}
	})
}

func TestRuleARowMadeDirtyDuringATenantsAuditReopensIt(t *testing.T) {
	const width = 20
	defer mapper.NarrowParts(width / 2)()
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		wide := bigtable.NewMutation()
		for i := range width {
			wide.Set("e", fmt.Sprint(i), 1000, nil)
		}
		s.Must(s.other.Apply(s.Ctx, key, wide))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		laterPart := calls(testbed.Target, "CheckAndMutateRow")
		laterPart.When = func(req proto.Message) bool { return !isPart(req) }
		s.deny(laterPart)
		sync := s.worker()

		closeIt := s.hold(appending(log.KindCloseTenants), func() { _ = s.tryFinishTenant() })
		sync()
		closeIt()
		s.Set(s.other, key, "second")
		s.expect(s.other, "second")
		s.expectCells(s.other, "e", width)
	})
}

package sim

import (
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about members that leave, are pruned, or meet a change of timings.

func playOnce(t *testing.T, at tenants.Stage, test func(*stage)) { playUnder(t, "copy", at, test) }

func (s *stage) tryRetime(change func(*config.Timing)) error {
	cfg := s.Config
	cfg.Timing = s.State().Timings.Wanted()
	change(&cfg.Timing)
	_, err := cutover.Init(s.Ctx, cfg)
	return err
}

func (s *stage) retime(change func(*config.Timing)) {
	s.t.Helper()
	s.Must(s.tryRetime(change))
	time.Sleep(s.Config.Timing.Lease / 3) // for a heartbeat under the new ones
}

func shortMaxStale(t *config.Timing) { t.MaxStale = 3 * time.Minute }

// expectNoBlindWrite takes everyone from pending as far as the gates allow, after the unlucky proxy has been silent
// for a while. If that proxy then takes a write, the other must see it.
func (s *stage) expectNoBlindWrite(after time.Duration) {
	s.Advance(tenants.Replicate, tenants.Everyone)
	s.Backfill(tenants.Everyone)
	time.Sleep(after)
	if s.TryAdvance(tenants.Verify, tenants.Everyone) == nil {
		s.Migrate(tenants.SwitchRead, tenants.Everyone)
	}
	if s.unlucky.Apply(s.Ctx, key, testbed.SetValue("blind")) == nil {
		s.expect(s.other, "blind")
	}
}

func TestRuleAMemberLeavesAsOfItsWritesInDoubt(t *testing.T) {
	playOnce(t, tenants.SwitchRead, func(s *stage) {
		s.Server.Inject(emulator.Fault{Match: calls(testbed.Target, "MutateRow"), Late: s.nearlyTooLate(), Times: 1})
		s.Set(s.unlucky, key, "second") // the second attempt at its intent succeeds
		s.Must(s.unlucky.Proxy.Close(s.Ctx))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.Set(s.other, key, "third")
		time.Sleep(s.nearlyTooLate())
		s.expect(s.other, "third")
	})
}

func TestRuleAMemberLeavesAsOfItsRunningWrites(t *testing.T) {
	playOnce(t, tenants.SwitchRead, func(s *stage) {
		release := s.hold(calls(testbed.Target, "MutateRow"), func() {
			_ = s.unlucky.Apply(s.Ctx, key, testbed.SetValue("second")) // it gets no further than its intent
		})
		s.Must(s.unlucky.Proxy.Close(s.Ctx))
		s.beginAdvance(tenants.StopWrite)
		time.Sleep(s.Config.Timing.WriteTimeout)
		s.Set(s.other, key, "third")
		release()
		s.expect(s.other, "third")
	})
}

func TestRulePruningSparesAMemberThatHasComeBack(t *testing.T) {
	playOnce(t, tenants.Pending, func(s *stage) {
		s.retime(func(t *config.Timing) { t.MaxStale = 5 * time.Minute })
		s.Must(s.other.Proxy.Close(s.Ctx)) // or it might prune first
		reconnect := s.deny(calls(testbed.Control, ""))
		time.Sleep(7 * time.Minute)
		release := s.hold(emulator.Match{Caller: "test", Table: testbed.Control, Method: "MutateRows"},
			func() { s.check(s.Control().Prune(s.Ctx)) })
		reconnect()
		time.Sleep(2 * s.Config.Timing.Poll)
		s.deny(calls(testbed.Control, ""))
		release()
		s.other = s.App("other")
		s.expectNoBlindWrite(0)
	})
}

func TestRuleAPrunedProxyIsStillNoBypass(t *testing.T) {
	playOnce(t, tenants.SwitchRead, func(s *stage) {
		reconnect := s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		time.Sleep(4 * s.Config.Timing.Settle())
		s.grow(s.unlucky, " second") // to the source, as the row has no seal
		s.Delete(s.other, key)
		reconnect()
		s.Must(s.unlucky.Proxy.Close(s.Ctx))
		time.Sleep(3 * s.Config.Timing.Settle())
		s.Must(s.Control().Prune(s.Ctx))
		s.finish()
	})
}

func TestRuleASilentProxyIsJudgedByItsOwnTimings(t *testing.T) {
	playOnce(t, tenants.Pending, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.retime(shortMaxStale)
		s.expectNoBlindWrite(4 * time.Minute)
	})
}

func TestRuleLongerTimingsAreUsedOnlyOnceAHeartbeatNamesThem(t *testing.T) {
	playOnce(t, tenants.Pending, func(s *stage) {
		s.retime(shortMaxStale)
		s.deny(calls(testbed.Control, "MutateRow"))
		s.retime(func(t *config.Timing) { t.MaxStale = time.Hour })
		s.deny(calls(testbed.Control, ""))
		s.expectNoBlindWrite(4 * time.Minute)
	})
}

func longTimeout(t *config.Timing)  { t.WriteTimeout = 3 * time.Minute }
func shortTimeout(t *config.Timing) { t.WriteTimeout = time.Second }

func TestRuleAHeartbeatCoversTheWritesInFlight(t *testing.T) {
	playOnce(t, tenants.SwitchRead, func(s *stage) {
		s.retime(longTimeout)
		s.Server.Inject(emulator.Fault{Match: calls(testbed.Target, "MutateRow"), Late: 3 * time.Minute, Times: 1})
		s.Set(s.unlucky, key, "second") // the second attempt at its intent succeeds
		s.retime(shortTimeout)
		s.unlucky.Crash()
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.Set(s.other, key, "third")
		for range 18 {
			time.Sleep(10 * time.Second)
			s.expect(s.other, "third")
		}
	})
}

func TestRuleASweepWaitsOutSyncsUnderTheOldTimings(t *testing.T) {
	playOnce(t, tenants.Replicate, func(s *stage) {
		s.retime(longTimeout)
		s.Backfill(tenants.Everyone)
		s.Server.Inject(emulator.Fault{Match: calls(testbed.Target, "CheckAndMutateRow"), Late: 3 * time.Minute, Times: 1})
		s.Set(s.Table(testbed.Source), key, "second")
		s.worker()()
		s.Set(s.Table(testbed.Source), key, "first") // as by a proxy whose sync is dropped
		s.retime(shortTimeout)
		s.Migrate(tenants.SwitchRead, tenants.Everyone)
		time.Sleep(3 * time.Minute)
		s.expect(s.other, "first")
	})
}

func TestRuleTheTargetKnowsOfALongerLeaseBeforeItIsUsed(t *testing.T) {
	playOnce(t, tenants.SwitchRead, func(s *stage) {
		heal := s.deny(emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow"})
		_ = s.tryRetime(func(t *config.Timing) { t.Lease = 5 * time.Minute }) // what matters is the lease that follows
		time.Sleep(2 * s.Config.Timing.Poll)
		heal()
		s.deny(calls(testbed.Control, ""))
		s.Set(s.loseAndRebuildLog(), key, "second")
		s.expect(s.unlucky, "second")
	})
}

func TestRuleARebuildWaitsOutALongerLease(t *testing.T) {
	playOnce(t, tenants.SwitchRead, func(s *stage) {
		s.retime(func(t *config.Timing) { t.Lease = 5 * time.Minute })
		s.deny(calls(testbed.Control, ""))
		s.Set(s.loseAndRebuildLog(), key, "second")
		s.expect(s.unlucky, "second")
	})
}

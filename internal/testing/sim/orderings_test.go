package sim

import (
	"errors"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// Each test forces the ordering that one rule of the protocol exists for, and looks only at what the
// application sees. scripts/mutants takes each rule out in turn, and expects these tests to fail.

func TestRuleReadsSwitchOnlyOnceNobodyJournals(t *testing.T) {
	play(t, tenants.Verify, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.beginAdvance(tenants.SwitchRead)
		s.deny(calls(testbed.Target, ""))
		s.Set(s.unlucky, key, "journalled")
		s.expect(s.other, "journalled")
	})
}

func TestRuleReadsSwitchOnlyOnceTheJournalIsEmpty(t *testing.T) {
	play(t, tenants.Verify, func(s *stage) {
		s.deny(calls(testbed.Target, ""))
		s.Set(s.unlucky, key, "journalled")
		s.Advance(tenants.SwitchRead, tenants.Everyone)
		s.expect(s.other, "journalled")
	})
}

func TestRuleRowsAreSealedOnlyOnceAllRespectSeals(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.beginAdvance(tenants.StopWrite)
		s.grow(s.other, " second")
		s.grow(s.unlucky, " third")
		s.expect(s.other, "first second third")
	})
}

func TestRuleAProxyWithoutItsLeaseIsCautious(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.grow(s.other, " second")
		s.grow(s.unlucky, " third")
		s.expect(s.other, "first second third")
	})
}

func TestRuleVerifyWaitsForAProxyThatSawPending(t *testing.T) {
	play(t, tenants.Pending, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.Replicate, tenants.Everyone)
		s.Backfill(tenants.Everyone)
		err := s.TryAdvance(tenants.Verify, tenants.Everyone)
		if refusal, ok := errors.AsType[*tenants.Refusal](err); !ok || refusal.Gate != "members" {
			s.t.Errorf("advancing past a proxy that writes without intents gave %v", err)
		}
	})
}

func TestRuleAnOlderSyncLosesToANewer(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		release := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
		s.Set(s.other, key, "second")
		s.pause()
		release()
		s.expect(s.other, "second")
	})
}

func TestRuleASyncLeavesAnUnsettledIntent(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Target, "CheckAndMutateRow")) // its own sync fails
		release := s.hold(calls(testbed.Source, "MutateRow"), func() {
			s.check(s.unlucky.Apply(s.Ctx, key, testbed.SetValue("third")))
		})
		lost := emulator.Match{Caller: "other", Table: testbed.Target, Method: "CheckAndMutateRow"}
		s.Server.Inject(emulator.Fault{Match: lost, Err: errInjected, Times: 1}) // a replay would meet no intent
		s.Set(s.other, key, "second")
		s.pause()
		release()
		s.expect(s.other, "third")
	})
}

// leaveDirty writes the row through a proxy that then fails to sync it.
func (s *stage) leaveDirty(value string) {
	s.deny(calls(testbed.Target, "CheckAndMutateRow"))
	s.Set(s.unlucky, key, value)
}

func TestRuleADirtyRowIsReadFromTheSource(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.leaveDirty("second")
		s.expect(s.other, "second")
	})
}

func TestRuleAnExpiredIntentTakesAWholeSync(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.leaveDirty("second")
		time.Sleep(2 * s.Config.Timing.Settle())
		elsewhere := bigtable.NewMutation()
		elsewhere.Set("e", "c", 1000, nil)
		s.Must(s.other.Apply(s.Ctx, key, elsewhere))
		s.pause()
		s.expect(s.other, "second")
	})
}

func TestRuleAWriteAtTheTargetWaitsForIntents(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.leaveDirty("second")
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.grow(s.other, " third")
		s.expect(s.other, "second third")
	})
}

func TestRuleASyncLeavesARowAtHomeAlone(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		s.Set(s.other, key, "second")
		s.worker()()
		s.expect(s.other, "second")
	})
}

func TestRuleMovingAHomeDoomsOlderSyncs(t *testing.T) {
	for name, write := range map[string]func(*stage){
		"plain":             func(s *stage) { s.Set(s.other, key, "first second") },
		"read-modify-write": func(s *stage) { s.grow(s.other, " second") },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, tenants.StopWrite, func(s *stage) {
				release := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
				write(s)
				release()
				s.expect(s.other, "first second")
			})
		})
	}
}

func TestRuleAnIntentInDoubtHoldsUpTheAcknowledgement(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.Server.Inject(emulator.Fault{Match: calls(testbed.Target, "MutateRow"), Late: s.nearlyTooLate(), Times: 1})
		s.Set(s.unlucky, key, "second") // the second attempt at its intent succeeds
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.Set(s.other, key, "third")
		time.Sleep(s.nearlyTooLate())
		s.expect(s.other, "third")
	})
}

func TestRuleASweepWaitsOutOlderSyncs(t *testing.T) {
	play(t, tenants.Replicate, func(s *stage) {
		s.Backfill(tenants.Everyone)
		copies := calls(testbed.Target, "") // under copy by a blind replay, and otherwise by a sync
		copies.When = func(req proto.Message) bool { return slices.Contains(written(req), s.targetRow()) }
		s.Server.Inject(emulator.Fault{Match: copies, Late: s.nearlyTooLate(), Times: 1})
		s.Set(s.unlucky, key, "second")
		time.Sleep(time.Millisecond)
		s.deny(calls(testbed.Target, "")) // from here on its syncs are dropped
		s.Set(s.unlucky, key, "first")
		s.Migrate(tenants.SwitchRead, tenants.Everyone)
		time.Sleep(s.nearlyTooLate())
		s.expect(s.other, "first")
	})
}

func TestRuleAReadThatOutlivesARollbackStartsAgain(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		var got string
		release := s.hold(emulator.Match{Caller: "other", Table: testbed.Target, Method: "ReadRows"}, func() {
			// A filter earns a scan the patience to outlast the rollback.
			s.check(s.other.ReadRows(s.Ctx, bigtable.PrefixRange("acme#"), func(r bigtable.Row) bool {
				got += string(r["d"][0].Value)
				return true
			}, bigtable.RowFilter(bigtable.FamilyFilter("d"))))
		})
		s.Rollback(tenants.Replicate, tenants.Everyone)
		s.Delete(s.Table(testbed.Target), s.targetRow()) // below verify, the target may hold anything
		release()
		if got != "first" {
			s.t.Errorf("the scan gave %q", got)
		}
	})
}

func (s *stage) targetRow() string {
	mapping, err := s.Config.Mapping()
	s.Must(err)
	slot, err := mapping.Locate(key)
	s.Must(err)
	return slot.Row
}

func TestRuleACautiousReadThatOutlivesTheSealsStartsAgain(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		reconnect := s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.Set(s.other, key, "second")
		var got bigtable.Row
		release := s.hold(calls(testbed.Target, "ReadRows"), func() {
			var err error
			got, err = s.unlucky.ReadRow(s.Ctx, key)
			s.check(err)
		})
		reconnect()
		s.pause()
		s.finish()
		release()
		if len(got["d"]) == 0 || string(got["d"][0].Value) != "second" {
			s.t.Errorf("the read gave %s", testbed.Format(got))
		}
	})
}

func TestRuleNoSyncBeginsAfterTheClose(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		sync := s.worker()
		s.finish()
		s.Set(s.other, key, "second")
		sync()
		s.expect(s.other, "second")
	})
}

func TestRuleFinishWaitsOutSyncs(t *testing.T) {
	play(t, tenants.StopWrite, func(s *stage) {
		release := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
		defer s.Server.Inject(emulator.Fault{Match: emulator.Match{Method: "ModifyColumnFamilies"}, Hang: true})()
		s.meanwhile(s.finish)
		time.Sleep(s.nearlyTooLate())
		s.Set(s.other, key, "second")
		release()
		s.expect(s.other, "second")
	})
}

func TestRuleACutOffProxyIsNoBypass(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		reconnect := s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		time.Sleep(4 * s.Config.Timing.Settle())
		s.grow(s.unlucky, " second") // to the source, as the row has no seal
		s.Delete(s.other, key)
		reconnect()
		s.pause()
		s.finish()
	})
}

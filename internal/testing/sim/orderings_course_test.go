package sim

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about amending and aborting.

// appends matches a caller's attempts to append to the log.
func appends(caller string) emulator.Match {
	return emulator.Match{Caller: caller, Table: testbed.Control, When: func(req proto.Message) bool {
		write, ok := req.(*pb.CheckAndMutateRowRequest)
		return ok && bytes.HasPrefix(write.RowKey, []byte("log/"))
	}}
}

func (s *stage) closeProxies() {
	s.Must(errors.Join(s.unlucky.Proxy.Close(s.Ctx), s.other.Proxy.Close(s.Ctx)))
}

func (s *stage) salted() *testbed.Bed {
	return s.Edited(func(c *config.Config) { c.Layout = testbed.Salted })
}

func TestRuleAnAbortWaitsForRequestsToTheTarget(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		slow := emulator.Fault{Match: calls(testbed.Target, ""), Latency: s.Config.Timing.WriteTimeout - time.Second}
		s.Server.Inject(slow)
		written := s.meanwhile(func() { s.check(s.unlucky.Apply(s.Ctx, key, testbed.SetValue("second"))) })
		s.Must(abortCommand(s.Ctx, s.Config))
		written()
		s.expect(s.other, "second")
	})
}

func TestRuleAReadThatOutlivesAnAbortStartsAgain(t *testing.T) {
	reads := map[string]bigtable.RowSet{"row": bigtable.RowList{key}, "scan": bigtable.PrefixRange("acme#")}
	for name, rows := range reads {
		t.Run(name, func(t *testing.T) {
			playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
				heal := s.deny(calls(testbed.Control, ""))
				time.Sleep(s.Config.Timing.Lease + time.Second) // a cautious read has no way round the target
				var got string
				data := calls(testbed.Target, "ReadRows")
				data.When = func(req proto.Message) bool {
					wire, _ := proto.Marshal(req)
					return bytes.Contains(wire, []byte("acme#"))
				}
				release := s.hold(data, func() {
					s.check(s.unlucky.ReadRows(s.Ctx, rows, func(r bigtable.Row) bool {
						got += string(r["d"][0].Value)
						return true
					}))
				})
				heal()
				s.Must(abortCommand(s.Ctx, s.Config))
				release()
				if got != "first" {
					s.t.Errorf("the read gave %q", got)
				}
			})
		})
	}
}

// outdatedBeforeVerify amends the migration, and has a driver about to append verify when appear runs.
func (s *stage) outdatedBeforeVerify(between, appear func()) {
	b := s.salted()
	s.Must(initCommand(b.Ctx, b.Config))
	between()
	b.Backfill(tenants.Everyone)
	driver, err := cutover.Open(b.Ctx, b.As("driver"))
	s.Must(err)
	defer driver.Close()
	release := s.hold(appends("driver"), func() {
		_, err = driver.Advance(b.Ctx, cutover.Move{Tenants: []string{tenants.Everyone}, To: tenants.Verify})
	})
	appear()
	release()
	if refusal, ok := errors.AsType[*tenants.Refusal](err); !ok || refusal.Gate != tenants.GateMembers {
		s.t.Errorf("beside a proxy with the old file, the move to verify gave %v", err)
	}
}

func TestRuleAnOutdatedProxyThatStartsShutsTheGate(t *testing.T) {
	playUnder(t, "copy", tenants.Replicate, func(s *stage) {
		s.closeProxies()
		s.outdatedBeforeVerify(func() {}, func() { s.App("restarted") })
	})
}

// playAlone runs test with only the unlucky proxy, and short waits.
func playAlone(t *testing.T, test func(*stage)) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Timing = shortWaits }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) { test(&stage{Bed: b, t: t, unlucky: b.App("unlucky")}) })
}

func TestRuleAnOutdatedProxyThatComesBackShutsTheGate(t *testing.T) {
	playAlone(t, func(s *stage) {
		s.Advance(tenants.Replicate, tenants.Everyone)
		var heal func()
		vanish := func() {
			heal = s.deny(calls(testbed.Control, ""))
			time.Sleep(s.Config.Timing.MaxStale + 2*s.Config.Timing.Settle())
		}
		s.outdatedBeforeVerify(vanish, func() {
			heal()
			time.Sleep(3 * s.Config.Timing.Poll)
		})
	})
}

func TestRuleASlowInitClearsNothingOnceAnotherHasEnded(t *testing.T) {
	playAlone(t, func(s *stage) {
		s.Set(s.unlucky, key, "first")
		s.Must(s.unlucky.Proxy.Close(s.Ctx))
		s.Advance(tenants.Replicate, tenants.Everyone)
		b := s.salted()
		ended := s.meanwhile(func() { _ = initCommand(b.Ctx, b.As("slow")) }) // it is overtaken
		time.Sleep(time.Second)                                               // it now waits for requests to land
		held := s.Server.Hold(emulator.Match{Caller: "slow", Table: testbed.Target, Method: "GetTable"})
		<-held.Arrived()
		s.Must(initCommand(b.Ctx, b.Config))
		b.Backfill(tenants.Everyone)
		held.Release()
		ended()
		if rows := b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange("")); len(rows) != 2 {
			s.t.Errorf("the target holds %q", rows)
		}
	})
}

func TestRuleTheControlTableIsNotRemovedUnderAProxy(t *testing.T) {
	for name, at := range map[string]emulator.Match{
		"before the entry": appends("operator"),
		"after the entry":  {Caller: "operator", Table: testbed.Control, Method: "DeleteTable"},
	} {
		t.Run(name, func(t *testing.T) {
			playUnder(t, "copy", tenants.Pending, func(s *stage) {
				s.closeProxies()
				s.Must(abortCommand(s.Ctx, s.Config))
				release := s.hold(at, func() { _ = abortCommand(s.Ctx, s.As("operator")) }) // it may refuse
				proxy, err := dualwrite.Open(s.Ctx, s.As("late"))
				release()
				if err != nil {
					return
				}
				defer proxy.Close(s.Ctx)
				if _, err := s.Admin.TableInfo(s.Ctx, testbed.Control); err != nil {
					s.t.Errorf("a proxy serves, and of the control table: %v", err)
				}
			})
		})
	}
}

func TestRuleAProxyPastMaxStaleStaysOutOfAControlTableThatIsBeingRemoved(t *testing.T) {
	playAlone(t, func(s *stage) {
		s.Must(abortCommand(s.Ctx, s.Config))
		heal := s.deny(calls(testbed.Control, ""))
		time.Sleep(s.Config.Timing.MaxStale + 2*s.Config.Timing.Settle())
		deletion := emulator.Match{Caller: "operator", Table: testbed.Control, Method: "DeleteTable"}
		release := s.hold(deletion, func() { s.check(abortCommand(s.Ctx, s.As("operator"))) })
		heal()
		time.Sleep(3 * s.Config.Timing.Poll)
		release()
		if s.unlucky.Proxy.Ready() == nil {
			s.t.Error("the proxy serves, and a migration that begins now would not know of it")
		}
	})
}

package sim

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about the log: its loss, its acknowledgement and its upgrade.

// loseAndRebuildLog returns a proxy that has started on the rebuilt log.
func (s *stage) loseAndRebuildLog() *testbed.App {
	s.DeleteTable(testbed.Control)
	_, err := cutover.Init(s.Ctx, s.Config)
	s.Must(err)
	return s.App("fresh")
}

func TestRuleTheTargetKnowsBeforeItTakesWrites(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		heal := s.deny(emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow"})
		_ = s.TryAdvance(tenants.StopWrite, tenants.Everyone) // what matters is where the next write goes
		heal()
		s.Set(s.other, key, "second")
		s.expect(s.loseAndRebuildLog(), "second")
	})
}

func TestRuleARebuildWaitsOutTheLeases(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.Set(s.loseAndRebuildLog(), key, "second")
		s.expect(s.unlucky, "second")
	})
}

func TestRuleAProxyWithoutItsLeaseIsCautiousAtTheHandover(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.Force(tenants.RungHandover, tenants.Everyone) // which the target is not told of
		s.deny(calls(testbed.Control, ""))
		s.Set(s.loseAndRebuildLog(), key, "second")
		s.expect(s.unlucky, "second")
	})
}

func TestRuleAReadAtTheHandoverThatOutlivesARebuildStartsAgain(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		s.Force(tenants.RungHandover, tenants.Everyone) // which the target is not told of
		var got string
		release := s.hold(calls(testbed.Target, "ReadRows"), func() {
			s.check(s.unlucky.ReadRows(s.Ctx, bigtable.PrefixRange("acme#"), func(r bigtable.Row) bool {
				got += string(r["d"][0].Value)
				return true
			}))
		})
		s.loseAndRebuildLog()
		s.Delete(s.Table(testbed.Target), s.targetRow()) // at pending, the target may hold anything
		release()
		if got != "first" {
			s.t.Errorf("the scan gave %q", got)
		}
	})
}

func TestRuleAnAcknowledgementWaitsForTheEvidence(t *testing.T) {
	play(t, tenants.Pending, func(s *stage) {
		var published atomic.Bool
		publish := func(context.Context) error {
			if !published.Load() {
				return errDenied
			}
			return nil
		}
		m, err := protocol.Open(s.Ctx, s.As("unlucky"), tables.Serving)
		s.Must(err)
		_, err = m.Join(s.Ctx, "withholder", tenants.Proxy, control.Hooks{BeforeAck: publish})
		s.Must(err)
		s.t.Cleanup(func() { s.check(m.Close(context.Background())) })
		seq := s.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"acme"}, To: tenants.RungReplicate}).Seq
		for _, wantBehind := range []int{1, 0} {
			time.Sleep(5 * s.Config.Timing.Poll)
			members, err := s.Control().Members(s.Ctx)
			s.Must(err)
			if behind := control.Behind(members, seq); len(behind) != wantBehind {
				s.t.Errorf("with the evidence published %v, these have not acknowledged: %q", published.Load(), behind)
			}
			published.Store(true)
		}
	})
}

// ageMembers rewrites each member's heartbeat as the first release wrote it.
func ageMembers(b *testbed.Bed) {
	members := control.ReportQuery{Keys: row.Prefix("member/")}
	b.Must(b.Control().Reports(b.Ctx, members, func(r control.Report) (err error) {
		var fields map[string]any
		b.Must(json.Unmarshal(r.Value, &fields))
		delete(fields, "protocol")
		r.Value, err = json.Marshal(fields)
		b.Must(err)
		return b.Control().Publish(b.Ctx, r)
	}))
}

func TestRuleNoUpgradeWhileAnEarlierReleaseMayRun(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Must(beginAtProtocol(b.Ctx, b.Control(), 0)) // the first release named none
		b.App("old")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "old"}, Err: errDenied})
		ageMembers(b)
		_, err := cutover.Init(b.Ctx, b.Config)
		b.Must(err)
		b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Source, "e")) // only the new protocol hides it
		_, err = cutover.Init(b.Ctx, b.Config)
		if protocol := b.State().Protocol; err == nil || protocol != 1 {
			t.Errorf("beside a member of protocol 1, init gave %v and left protocol %d", err, protocol)
		}
	})
}

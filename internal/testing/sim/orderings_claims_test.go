package sim

import (
	"context"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about row claims and replays.

// playAtProtocol2 is [playUnder] copy, for a migration that an earlier release began.
func playAtProtocol2(t *testing.T, at tenants.Stage, test func(*stage)) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Must(beginAtProtocol(b.Ctx, b.Control(), log.Protocol2))
		s := &stage{Bed: b, t: t, unlucky: b.App("unlucky"), other: b.App("other")}
		s.Set(s.other, key, "first")
		s.Migrate(at, tenants.Everyone)
		test(s)
	})
}

// holdReplay writes the row through the unlucky proxy, and parks the write that copies it to the target.
func (s *stage) holdReplay(value string) (release func()) {
	return s.hold(calls(testbed.Target, "CheckAndMutateRow"), func() {
		s.check(s.unlucky.Apply(s.Ctx, key, testbed.SetValue(value)))
	})
}

// holdBehindIntent starts a write through the other proxy, and parks it between its intent and the source.
func (s *stage) holdBehindIntent(value string) (release func()) {
	return s.hold(emulator.Match{Caller: "other", Table: testbed.Source, Method: "MutateRow"}, func() {
		s.check(s.other.Apply(s.Ctx, key, testbed.SetValue(value)))
	})
}

func TestRuleAReplayLosesToALaterClaim(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		replay := s.holdReplay("second")
		s.Set(s.other, key, "third")
		s.pause()
		replay()
		s.expect(s.other, "third")
	})
}

func TestRuleASyncErasesTheClaim(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		write := s.holdBehindIntent("third")
		replay := s.holdReplay("second")
		write()
		s.pause()
		replay()
		s.expect(s.other, "third")
	})
}

func TestRuleAReplayLeavesTheIntentOfALaterWrite(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		write := s.holdBehindIntent("third")
		replay := s.holdReplay("second")
		heal := s.deny(emulator.Match{Caller: "other", Table: testbed.Target})
		write()
		s.pause()
		heal()
		replay()
		s.expect(s.other, "third")
	})
}

func TestRuleALateIntentBringsNoClaimBack(t *testing.T) {
	play(t, tenants.SwitchRead, func(s *stage) {
		late := 4 * s.Config.Timing.Poll
		write := s.holdBehindIntent("third")
		s.Server.Inject(emulator.Fault{Match: calls(testbed.Target, "MutateRow"), Late: late, Times: 1})
		replay := s.holdReplay("second") // under the claim of its second attempt
		write()
		time.Sleep(2 * late)
		replay()
		s.expect(s.other, "third")
	})
}

func TestRuleAStuckWriteErasesTheClaim(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		refused := emulator.Match{Table: testbed.Target, When: func(req proto.Message) bool {
			write, ok := req.(*pb.CheckAndMutateRowRequest)
			return ok && setsRefusedValue(append(write.GetTrueMutations(), write.GetFalseMutations()...))
		}}
		s.Server.Inject(emulator.Fault{Match: refused, Err: errRefused})
		// With a short deadline, an intent expires while its replay can still land.
		hurried, cancel := context.WithTimeout(s.Ctx, time.Second)
		defer cancel()
		s.Must(s.other.Apply(hurried, key, testbed.SetValue(string(encode(refusedBits)))))
		time.Sleep(time.Second / 4)
		elsewhere := bigtable.NewMutation()
		elsewhere.Set("e", "c", 1000, nil)
		s.deny(calls(testbed.Target, "ReadRows")) // no sync follows the replay
		replay := s.hold(calls(testbed.Target, "CheckAndMutateRow"), func() {
			s.check(s.unlucky.Apply(hurried, key, elsewhere))
		})
		s.Force(tenants.RungStopWrite, tenants.Everyone)
		s.Delete(s.other, key)
		replay()
		s.expectCells(s.other, "e", 0)
	})
}

func TestRuleNoClaimBeforeTheUpgrade(t *testing.T) {
	playAtProtocol2(t, tenants.SwitchRead, func(s *stage) {
		replay := s.holdReplay("second")
		// An earlier release writes the row and syncs it, and knows nothing of claims.
		s.Set(s.Table(testbed.Source), key, "third")
		synced := testbed.SetValue("third")
		synced.Set(meta.Family, "t", 0, meta.NewToken())
		s.Must(s.Table(testbed.Target).Apply(s.Ctx, key, synced))
		replay()
		s.pause()
		s.expect(s.other, "third")
	})
}

// A replay that has waited in its queue may be older than a write with no intent, and than the sweep after that.
func TestRuleAReplayEndsWithItsWritesTime(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		m, err := protocol.Open(s.Ctx, s.As("worker"), tables.Batch)
		s.Must(err)
		defer func() { s.check(m.Close(s.Ctx)) }()
		member, err := m.Join(s.Ctx, control.NewMemberID(), tenants.Worker, control.Hooks{})
		s.Must(err)
		old := &mapper.Replay{Mutations: []*pb.Mutation{bt.Set("d", []byte("c"), 1000, []byte("old"))}}
		intent := meta.NewIntent(key, time.Now())
		_, claims := meta.PlaceClaiming(s.Ctx, m.Tables.Target, []meta.Placed{{Intent: intent, Row: key}})
		for _, shortcut := range []rowsync.Shortcut{{Claim: claims[0]}, {Blind: true}} {
			shortcut.Replay = old
			shortcut.Until = time.Now()
			change := rowsync.Change{Key: key, Intents: []meta.Intent{intent}, Shortcut: shortcut}
			s.check(member.Syncer.Sync(s.Ctx, []rowsync.Change{change})[0])
			s.expect(s.other, "first")
		}
	})
}

func TestRuleAClaimGivesWayToAnExpiredIntent(t *testing.T) {
	play(t, tenants.Verify, func(s *stage) {
		s.leaveDirty("second")
		time.Sleep(2 * s.Config.Timing.Settle())
		elsewhere := bigtable.NewMutation()
		elsewhere.Set("e", "c", 1000, nil)
		s.Must(s.other.Apply(s.Ctx, key, elsewhere))
		s.pause()
		intents := bigtable.RowFilter(bigtable.ColumnRangeFilter(meta.Family, "i", "l")) // and the claim
		if left := s.Dump(s.Table(testbed.Target), bigtable.SingleRow(s.targetRow()), intents); len(left) > 0 {
			s.t.Errorf("a write has left its row dirty: %s", left)
		}
	})
}

func TestRuleChangesThatAreMergedAreNotReplayed(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		elsewhere := bigtable.NewMutation()
		elsewhere.Set("e", "c", 1000, nil)
		errs, err := s.other.ApplyBulk(s.Ctx, []string{key, key}, []*bigtable.Mutation{testbed.SetValue("second"), elsewhere})
		if err != nil || errs != nil {
			s.t.Fatal(err, errs)
		}
		s.pause()
		s.expect(s.other, "second")
		s.expectCells(s.other, "e", 1)
	})
}

func TestRuleADeleteThatMayUncoverAVersionIsNotReplayed(t *testing.T) {
	families := map[string]bigtable.Family{"d": {GCPolicy: bigtable.MaxVersionsPolicy(1)}}
	testbed.Run(t, testbed.Options{Families: families}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, tenants.Everyone)
		versions := testbed.SetValue("old")
		versions.Set("d", "c", 2000, []byte("new"))
		b.Must(app.Apply(b.Ctx, key, versions))
		time.Sleep(time.Second)
		deleteVersion := func(table testbed.Table, at bigtable.Timestamp) {
			mut := bigtable.NewMutation()
			mut.DeleteTimestampRange("d", "c", at, at+1000)
			b.Must(table.Apply(b.Ctx, key, mut))
		}
		deleteVersion(b.Table(testbed.Source), 1000) // as its GC may, before the target's does
		deleteVersion(app, 2000)
		time.Sleep(time.Second)
		if got := b.Get(app, key); got != "" {
			t.Errorf("the row reads %q, which the source has collected", got)
		}
	})
}

func TestAReplayTellsTheTargetOfTimestampsInTheFuture(t *testing.T) {
	for _, at := range []tenants.Stage{tenants.Replicate, tenants.SwitchRead} {
		playUnder(t, "copy", at, func(s *stage) {
			ahead := bigtable.NewMutation()
			ahead.Set("e", "c", bigtable.Time(time.Now().Add(time.Hour)), nil)
			s.Must(s.other.Apply(s.Ctx, key, ahead))
			s.pause()
			m, err := protocol.Open(s.Ctx, s.Config, tables.Batch)
			s.Must(err)
			defer func() { s.check(m.Close(s.Ctx)) }()
			if leads, err := m.Marks.Leads(s.Ctx); err != nil || leads["e"] < time.Hour {
				s.t.Errorf("at %s the leads are %v (%v)", at, leads, err)
			}
		})
	}
}

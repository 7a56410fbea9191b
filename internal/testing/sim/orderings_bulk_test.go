package sim

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about bulk writes that seal their rows together.

// largeBulk is how many entries make a bulk write large enough for that.
const largeBulk = 40

// setInBulk writes the row through the other proxy, as one entry of a large bulk write.
func (s *stage) setInBulk(value string) {
	keys := []string{key}
	muts := []*bigtable.Mutation{testbed.SetValue(value)}
	for i := range largeBulk {
		keys = append(keys, fmt.Sprintf("acme#u2#p%d", i))
		muts = append(muts, muts[0])
	}
	if errs, err := s.other.ApplyBulk(s.Ctx, keys, muts); err != nil || errs != nil {
		s.t.Errorf("the bulk write gave %v and %v", err, errs)
	}
}

// lastOfBulk matches the call of the other proxy that follows its seals and its read.
func lastOfBulk() emulator.Match {
	var seen atomic.Int64
	second := func(proto.Message) bool { return seen.Add(1) == 2 }
	return emulator.Match{Caller: "other", Table: testbed.Target, Method: "MutateRows", When: second}
}

func TestRuleABulkWriteWaitsForIntents(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		s.leaveDirty("second")
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.setInBulk("third")
		time.Sleep(2 * s.Config.Timing.Settle())
		s.expect(s.other, "third")
	})
}

func TestRuleABulkWriteSealsBeforeItLooks(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		s.setInBulk("second")
		s.grow(s.unlucky, " third")
		s.expect(s.other, "second third")
	})
}

func TestRuleABulkWriteNeedsItsSeals(t *testing.T) {
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		s.deny(calls(testbed.Control, ""))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		seals := emulator.Match{Caller: "other", Table: testbed.Target, Method: "MutateRows"}
		s.Server.Inject(emulator.Fault{Match: seals, Err: errInjected, Times: 1})
		s.setInBulk("second") // the client tries again
		s.grow(s.unlucky, " third")
		s.expect(s.other, "second third")
	})
}

func TestRuleABulkWriteDoomsOlderSyncs(t *testing.T) {
	playUnder(t, "copy", tenants.StopWrite, func(s *stage) {
		sync := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
		s.setInBulk("second")
		sync()
		s.expect(s.other, "second")
	})
}

func TestRuleAFirstPartLeavesASealedRowClean(t *testing.T) {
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

		firstPart := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
		write := s.hold(lastOfBulk(), func() { s.setInBulk("second") })
		firstPart()
		write()
		s.expect(s.other, "second")
		s.expectCells(s.other, "e", width)
	})
}

func TestRuleNoSealsInBulkBeforeTheUpgrade(t *testing.T) {
	playAtProtocol2(t, tenants.StopWrite, func(s *stage) {
		before := s.Server.Stats(testbed.Target).Calls["MutateRows"]
		s.setInBulk("second")
		if blind := s.Server.Stats(testbed.Target).Calls["MutateRows"] - before; blind > 0 {
			s.t.Errorf("%d blind writes were made beside a release whose first part ignores seals", blind)
		}
		s.expect(s.other, "second")
	})
}

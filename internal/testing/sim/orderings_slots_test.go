package sim

import (
	"bytes"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about writes at home under version 2 of pack, which are conditional on packed columns.

// storing matches the unlucky proxy's write of packed cells, and not a move by itself.
func storing() emulator.Match {
	m := calls(testbed.Target, "CheckAndMutateRow")
	m.When = func(req proto.Message) bool {
		write := req.(*pb.CheckAndMutateRowRequest)
		for _, mut := range append(write.GetTrueMutations(), write.GetFalseMutations()...) {
			if set := mut.GetSetCell(); len(set.GetValue()) > 0 && set.GetFamilyName() != meta.Family {
				return true
			}
		}
		return false
	}
	return m
}

// atHome runs test on a row that has moved, and again once the migration has finished.
func atHome(t *testing.T, test func(*stage)) {
	playUnder(t, "pack", tenants.StopWrite, func(s *stage) {
		s.Set(s.other, "acme#u1#p2", "moves the entity")
		test(s)
	})
	playUnder(t, "pack", tenants.StopWrite, func(s *stage) {
		s.finish()
		test(s)
	})
}

// growEach appends to the column c of some families.
func (s *stage) growEach(app *testbed.App, suffix string, families ...string) {
	rule := bigtable.NewReadModifyWrite()
	for _, family := range families {
		rule.AppendValue(family, "c", []byte(suffix))
	}
	_, err := app.ApplyReadModifyWrite(s.Ctx, key, rule)
	s.check(err)
}

func (s *stage) expectBoth(d, e string) {
	s.t.Helper()
	r, err := s.other.ReadRow(s.Ctx, key, bigtable.RowFilter(bigtable.LatestNFilter(1)))
	s.Must(err)
	for family, want := range map[string]string{"d": d, "e": e} {
		got := ""
		if len(r[family]) > 0 {
			got = string(r[family][0].Value)
		}
		if got != want {
			s.t.Errorf("family %s reads %q, want %q", family, got, want)
		}
	}
}

func TestRuleASwapSeesAChangeToAnyOfItsFamilies(t *testing.T) {
	atHome(t, func(s *stage) {
		s.growEach(s.other, "a", "e")
		release := s.hold(storing(), func() { s.growEach(s.unlucky, "+", "d", "e") })
		s.growEach(s.other, "b", "e")
		release()
		s.expectBoth("first+", "ab+")
	})
}

func TestRuleASwapSeesAFamilyAppear(t *testing.T) {
	for _, families := range [][]string{{"e"}, {"d", "e"}} {
		atHome(t, func(s *stage) {
			release := s.hold(storing(), func() { s.growEach(s.unlucky, "+", families...) })
			s.growEach(s.other, "a", "e")
			release()
			s.expectBoth(map[int]string{1: "first", 2: "first+"}[len(families)], "a+")
		})
	}
}

func TestRuleASwapSeesItsRowDeleted(t *testing.T) {
	atHome(t, func(s *stage) {
		release := s.hold(storing(), func() { s.growEach(s.unlucky, "+", "d") })
		s.Delete(s.other, key)
		release()
		s.expectBoth("+", "")
	})
}

func TestRuleASwapSeesAChangeToWhatItsPredicateRead(t *testing.T) {
	atHome(t, func(s *stage) {
		s.growEach(s.other, "a", "e")
		var matched bool
		either := bigtable.NewCondMutation(bigtable.FamilyFilter("e"), testbed.SetValue("yes"), testbed.SetValue("no"))
		release := s.hold(storing(), func() {
			s.check(s.unlucky.Apply(s.Ctx, key, either, bigtable.GetCondMutationResult(&matched)))
		})
		drop := bigtable.NewMutation()
		drop.DeleteCellsInFamily("e")
		s.Must(s.other.Apply(s.Ctx, key, drop))
		s.expectBoth("first", "") // so the held write comes after the delete
		release()
		s.expectBoth("no", "")
	})
}

func TestRuleASwapPassesWhatHasComeBack(t *testing.T) {
	atHome(t, func(s *stage) {
		release := s.hold(storing(), func() { s.growEach(s.unlucky, "+", "d") })
		s.Delete(s.other, key)
		s.Set(s.other, key, "first")
		s.growEach(s.other, "a", "e")
		release()
		s.expectBoth("first+", "a")
	})
}

func TestRuleASealAloneShutsOutNoSync(t *testing.T) {
	playUnder(t, "pack", tenants.SwitchRead, func(s *stage) {
		time.Sleep(s.Config.Timing.Settle())
		release := s.hold(calls(testbed.Target, "CheckAndMutateRow"), s.worker())
		s.Force(tenants.RungStopWrite, tenants.Everyone)
		seal := bigtable.NewMutation()
		seal.Set(meta.Family, "s", 0, []byte{meta.Format})
		s.Must(s.Table(testbed.Target).Apply(s.Ctx, "acme#u1#", seal))
		s.grow(s.other, "+")
		release()
		s.expect(s.other, "first+")
	})
}

func TestRuleAMoveWaitsForAnIntentThatCameAfterItsRead(t *testing.T) {
	for family, want := range map[string][2]string{"d": {"firsta+", "a"}, "e": {"firsta", "a+"}} {
		playUnder(t, "pack", tenants.SwitchRead, func(s *stage) {
			s.Force(tenants.RungHandover, tenants.Everyone)
			lagging := s.App("lagging")
			s.deny(emulator.Match{Caller: "lagging", Table: testbed.Control})
			s.Force(tenants.RungStopWrite, tenants.Everyone)
			move := s.Server.Hold(calls(testbed.Target, "CheckAndMutateRow"))
			written := s.meanwhile(func() { s.growEach(s.unlucky, "+", family) })
			s.t.Cleanup(move.Release)
			<-move.Arrived()
			atSource := emulator.Match{Caller: "lagging", Table: testbed.Source, Method: "ReadModifyWriteRow"}
			release := s.hold(atSource, func() { s.growEach(lagging, "a", "d", "e") })
			move.Release()
			time.Sleep(s.Config.Timing.WriteTimeout / 10)
			release()
			written()
			s.expectBoth(want[0], want[1])
		})
	}
}

func TestRuleAFirstWriteSeesOneOfTheLastRung(t *testing.T) {
	playUnder(t, "pack", tenants.StopWrite, func(s *stage) {
		finishing := s.Server.Hold(emulator.Match{Table: testbed.Control, When: func(req proto.Message) bool {
			wire, _ := proto.Marshal(req) // the server has just read it from the wire
			return bytes.Contains(wire, []byte(`"kind":"finish"`))
		}})
		s.meanwhile(s.finish)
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

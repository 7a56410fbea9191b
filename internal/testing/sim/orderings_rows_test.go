package sim

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// These orderings are about rows that one write cannot carry.

func (s *stage) expectCells(app *testbed.App, family string, want int) {
	s.t.Helper()
	r, err := app.ReadRow(s.Ctx, key)
	if err != nil || len(r[family]) != want {
		s.t.Errorf("family %s has %d cells, want %d (%v)", family, len(r[family]), want, err)
	}
}

func TestRuleFinishHearsOfARowThatIsHalfCopied(t *testing.T) {
	const width = 20
	defer mapper.NarrowParts(width / 2)()
	playUnder(t, "copy", tenants.SwitchRead, func(s *stage) {
		wide := bigtable.NewMutation()
		for i := range width {
			wide.Set("e", fmt.Sprint(i), 1000, nil)
		}
		s.Must(s.other.Apply(s.Ctx, key, wide))
		s.Advance(tenants.StopWrite, tenants.Everyone)
		time.Sleep(s.Config.Timing.Settle())
		sync := s.worker()
		var parts atomic.Int64
		laterPart := calls(testbed.Target, "CheckAndMutateRow")
		laterPart.When = func(proto.Message) bool { return parts.Add(1) > 1 }
		s.deny(laterPart)
		closing := emulator.Match{Table: testbed.Control, When: func(req proto.Message) bool {
			wire, _ := proto.Marshal(req) // the server has just read it from the wire
			return bytes.Contains(wire, []byte(`"close"`))
		}}

		release := s.hold(closing, func() { _, _ = s.Driver().Finish(s.Ctx, cutover.FinishOptions{}) })
		sync() // after the audit, and before the close
		release()
		time.Sleep(s.Config.Timing.Settle())
		s.finish()
		s.expectCells(s.other, "e", width)
	})
}

func TestRuleAWriteToAStuckRowWaitsForIntentsToExpire(t *testing.T) {
	playUnder(t, "pack", tenants.SwitchRead, func(s *stage) {
		refused := emulator.Match{Table: testbed.Target, When: func(req proto.Message) bool {
			write, ok := req.(*pb.CheckAndMutateRowRequest)
			return ok && setsRefusedValue(append(write.GetTrueMutations(), write.GetFalseMutations()...))
		}}
		s.Server.Inject(emulator.Fault{Match: refused, Err: errRefused})
		s.Set(s.other, key, string(encode(refusedBits)))
		s.deny(calls(testbed.Control, ""))
		s.Force(tenants.RungStopWrite, tenants.Everyone)
		elsewhere := bigtable.NewMutation()
		elsewhere.Set("e", "c", 1000, nil)
		release := s.hold(calls(testbed.Source, "MutateRow"), func() { s.check(s.unlucky.Apply(s.Ctx, key, elsewhere)) })
		mended := s.meanwhile(func() { s.check(s.other.Apply(s.Ctx, key, testbed.SetValue("mended"))) })
		time.Sleep(s.Config.Timing.WriteTimeout / 2)
		release()
		mended()
		s.expect(s.other, "mended")
		s.expectCells(s.other, "e", 1)
	})
}

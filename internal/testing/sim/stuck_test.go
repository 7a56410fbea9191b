package sim

import (
	"bytes"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// The target refuses any write of a value that has refusedBits, as it would a row that is too large.
const refusedBits = 0x7e_ba_d0_ba_d0 << 24

const refusalText = "the row would exceed the limit"

var errRefused = status.Error(codes.FailedPrecondition, refusalText)

func setsRefusedValue(muts []*pb.Mutation) bool {
	return slices.ContainsFunc(muts, func(m *pb.Mutation) bool {
		cell := m.GetSetCell()
		return cell.GetFamilyName() != meta.Family && bytes.Contains(cell.GetValue(), encode(refusedBits)[:5])
	})
}

// mayStick reports whether there may be rows that no sync can copy.
func (w *world) mayStick() bool { return w.struck(refusedValue) || w.struck(familyAdded) }

// refuse adds the target's refusal, if there is one, to what else goes wrong with a call.
func (w *world) refuse(c emulator.Call, fault emulator.Fault) emulator.Fault {
	if w.upset != refusedValue || c.Table != testbed.Target {
		return fault
	}
	var muts []*pb.Mutation
	switch req := c.Request.(type) {
	case *pb.MutateRowRequest:
		muts = req.Mutations
	case *pb.CheckAndMutateRowRequest:
		muts = slices.Concat(req.TrueMutations, req.FalseMutations)
	case *pb.MutateRowsRequest:
		other := fault.EntryErr
		fault.EntryErr = func(i int, key []byte) error {
			switch {
			case setsRefusedValue(req.Entries[i].Mutations):
				return errRefused
			case other != nil:
				return other(i, key)
			}
			return nil
		}
	}
	if setsRefusedValue(muts) {
		w.count("writes that the target refused", 1)
		fault.Err = errRefused
	}
	return fault
}

// writeRefusedValues has the application write a few rows that the target cannot hold.
func (w *world) writeRefusedValues(d dice) {
	for range 3 {
		key, s := pick(d, w.fitKeys()...), pick(d, w.fleet...)
		w.after(d.upTo(pick(d, w.timing.Poll/4, 2*w.timing.Settle())), func() {
			c, cancel := w.connect(s, w.timing.Settle())
			defer cancel()
			refused := step{verb: setA, value: w.nextValue() | refusedBits}
			c.wrote(key, refused, c.table.Apply(c.ctx, key, refused.mutation()))
		})
		w.flurry(d, d.upTo(4*w.timing.Settle()), key)
	}
}

package mirror

import (
	"context"
	"errors"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// RowFault reports whether err may be the fault of one row, so that others can be dealt with without it.
func RowFault(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.OutOfRange, codes.DataLoss:
		return true
	case codes.ResourceExhausted:
		return !bt.Transient(err)
	default:
		return false
	}
}

// stuckError is a sync's error for a row that the target cannot be made to hold.
type stuckError struct{ error }

func (e stuckError) Unwrap() error              { return e.error }
func (e stuckError) GRPCStatus() *status.Status { return status.Convert(e.error) }

// Stuck reports whether a sync failed because the layout or Bigtable refuses its row as it stands.
func Stuck(err error) bool { return errors.As(err, new(stuckError)) }

// WriteStuck is [Mirror.WriteHome] for writes to one source row, when its target row has an intent that
// no sync can clear. cause is why.
//
// Once the target row is sealed and a source row's intents have expired, that row can no longer change
// in the source. So a write is applied to what the source holds, and stored together with the clearing
// of those intents: the home moves with the write that makes the row fit. A row with no intent of its
// own is already at home, whatever becomes of its neighbours.
func (m *Mirror) WriteStuck(ctx context.Context, writes []*HomeWrite, cause error) Attempt {
	w := writes[0]
	meta, data, err := m.readStuck(ctx, writes)
	if err != nil {
		return fail(writes, err)
	}
	own := slices.DeleteFunc(slices.Clone(meta.Intents), func(in Intent) bool { return in.Key != w.Key })
	if !meta.Sealed || slices.ContainsFunc(own, func(in Intent) bool { return !m.Expired(in) }) {
		return m.block(ctx, writes, &meta)
	}
	var muts []*pb.Mutation
	switch {
	case m.Layout.Native() && !w.replacesRow():
		return fail(writes, cause)
	case m.Layout.Native():
		muts, err = m.lowerMutations(w.Key, w.Mutations, false)
		w.Result = bt.Result{}
	case len(own) == 0:
		muts = m.applyAll(writes, func(w *HomeWrite) edit { return m.stored(w, data) })
	default:
		source := edit{Row: row.Row{Key: w.Key}}
		found, err := m.Source.Row(ctx, w.Key, nil)
		if err != nil && !RowFault(err) {
			return fail(writes, err)
		}
		source.Cells = m.Rules.Keep(nil, found)
		source.err = err
		muts = m.applyAll(writes, func(*HomeWrite) edit { return source })
	}
	if err != nil {
		return fail(writes, err)
	}
	if len(muts) == 0 {
		return Done
	}
	for _, in := range own {
		muts = append(muts, in.clear(MetaFamily))
	}
	return m.writeUnless(ctx, writes, tokenChanged(meta.Token), append(muts, setToken()))
}

func (m *Mirror) readStuck(ctx context.Context, writes []*HomeWrite) (Meta, []row.Cell, error) {
	if !m.Layout.Native() {
		return m.readSlots(ctx, writes)
	}
	meta, err := m.ReadMeta(ctx, writes[0].Slot.Row)
	return meta, nil, err
}

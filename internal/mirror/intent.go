package mirror

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Placed is an intent and the target row that it belongs on.
type Placed struct {
	Intent
	Row string
}

// Place makes one attempt to put intents on the target, in one request. It leaves tokens alone, or a
// hot row would starve its syncs. No row may be sealed yet.
func (m *Mirror) Place(ctx context.Context, intents []Placed) []bt.Result {
	writes := make([]bt.Write, len(intents))
	for i, in := range intents {
		writes[i] = bt.Write{Key: in.Row, Mutations: []*pb.Mutation{in.set(MetaFamily)}}
	}
	return m.Target.ApplyAll(ctx, writes)
}

// PlaceUnlessSealed makes one attempt to put an intent on a row that may be sealed.
func (m *Mirror) PlaceUnlessSealed(ctx context.Context, in Placed) (sealed bool, err error) {
	res := m.Target.Apply(ctx, bt.Write{
		Kind: bt.Conditional, Key: in.Row, Predicate: anySeal, Else: []*pb.Mutation{in.set(MetaFamily)},
	})
	return res.Matched, res.Err
}

// ReadMeta reads the meta of one target row.
func (m *Mirror) ReadMeta(ctx context.Context, targetRow string) (Meta, error) {
	r, err := m.Target.Row(ctx, targetRow, anyMeta)
	if err != nil {
		return Meta{}, err
	}
	meta, _, err := split(r.Cells)
	return meta, err
}

// SettleRow syncs a target row if it has an intent that has expired, and returns that intent's key.
func (m *Mirror) SettleRow(ctx context.Context, targetRow string) (key string, err error) {
	meta, err := m.ReadMeta(ctx, targetRow)
	if err != nil || len(meta.Intents) == 0 || !m.Expired(meta.Intents[0]) {
		return "", err
	}
	key = meta.Intents[0].Key
	return key, m.Sync(ctx, []Change{{Key: key}})[0]
}

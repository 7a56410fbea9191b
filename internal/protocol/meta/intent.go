package meta

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// MaxCleared bounds the intents that one sync clears in one row; the next one takes the rest.
const MaxCleared = 5000

// Intent says that a source row may be changing until a deadline. The same form is stored in the
// meta family and in the journal.
type Intent struct {
	Key string
	// id is the qualifier: the prefix, the deadline in milliseconds and 12 random bytes. So each
	// intent has a column of its own, and the oldest sorts first.
	id [21]byte
}

// NewIntent returns an intent for a write to the source row key that ends by deadline.
func NewIntent(key string, deadline time.Time) Intent {
	in := Intent{Key: key}
	in.id[0] = intentPrefix[0]
	binary.BigEndian.PutUint64(in.id[1:], uint64(deadline.UnixMilli()+1))
	binary.BigEndian.PutUint64(in.id[9:], rand.Uint64())
	binary.BigEndian.PutUint32(in.id[17:], rand.Uint32())
	return in
}

// intentsFrom returns the least qualifier of the intents whose deadline is t or later.
func intentsFrom(t time.Time) string {
	return string(binary.BigEndian.AppendUint64([]byte(intentPrefix), uint64(max(0, t.UnixMilli()))))
}

// NewDemand returns an intent that has already expired, which only a sync of the whole row clears.
func NewDemand(key string) Intent { return NewIntent(key, time.UnixMilli(0)) }

// Deadline returns when the intent's write ends at the latest, not counting the grace period.
func (in Intent) Deadline() time.Time {
	return time.UnixMilli(int64(binary.BigEndian.Uint64(in.id[1:])))
}

// Set returns the mutation that stores the intent in a family.
func (in Intent) Set(family string) *pb.Mutation {
	return bt.Set(family, in.id[:], 0, append([]byte{Format}, in.Key...))
}

// Clear returns the mutation that removes it.
func (in Intent) Clear(family string) *pb.Mutation { return bt.DeleteColumn(family, in.id[:], 0, 0) }

// Expired reports whether the intent's write can no longer take effect.
func (in Intent) Expired(cfg *config.Config) bool {
	return cfg.Now().After(in.Deadline().Add(cfg.LiveTiming().Grace))
}

// ParseIntent is the inverse of [Intent.Set].
func ParseIntent(c *row.Cell) (Intent, error) {
	var in Intent
	if len(c.Qualifier) != len(in.id) || len(c.Value) < 2 || c.Value[0] != Format {
		return Intent{}, ErrMalformed
	}
	in.Key = string(c.Value[1:])
	copy(in.id[:], c.Qualifier)
	return in, nil
}

// Placed is an intent and the target row that it belongs on.
type Placed struct {
	Intent
	Row string
}

// Place makes one attempt to put intents on the target, in bulk. It leaves tokens alone, or a hot row
// would starve its syncs. No row may be sealed yet.
func Place(ctx context.Context, target *bt.Table, intents []Placed) []bt.Result {
	writes := make([]bt.Write, len(intents))
	for i, in := range intents {
		writes[i] = bt.Write{Key: in.Row, Mutations: []*pb.Mutation{in.Set(Family)}}
	}
	return target.ApplyMany(ctx, writes)
}

// PlaceUnlessSealed makes one attempt to put an intent, and a row claim unless that is zero, on a row that may be
// sealed. The claim must be new.
func PlaceUnlessSealed(ctx context.Context, target *bt.Table, in Placed, claim Claim) (sealed bool, err error) {
	muts := claim.appendTo([]*pb.Mutation{in.Set(Family)})
	res := target.Apply(ctx, bt.Write{Kind: bt.Conditional, Key: in.Row, Predicate: AnySeal, Else: muts})
	return res.Matched, res.Err
}

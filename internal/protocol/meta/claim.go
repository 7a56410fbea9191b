package meta

import (
	"context"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// Claim is a row claim: a random value that is stored together with an intent, and erased by whatever clears an
// intent or sets a token. While it stands, nothing has been copied to the row since the intent was placed. So its
// holder knows what a read of the token would have told it.
//
// Each attempt to place an intent has a claim of its own, which is used only if that attempt succeeded. So an
// attempt that lands late cannot bring back a claim that somebody relies on. The zero Claim is none.
type Claim struct{ value string }

var (
	anyClaim   = bt.Column(Family, claimColumn)
	eraseClaim = bt.DeleteColumn(Family, []byte(claimColumn), 0, 0)
)

// NewClaim returns a row claim that has never been used.
func NewClaim() Claim { return Claim{string(NewToken())} }

// IsZero reports whether c is no claim.
func (c Claim) IsZero() bool { return c.value == "" }

// appendTo appends the mutation that stores c, unless it is zero.
func (c Claim) appendTo(muts []*pb.Mutation) []*pb.Mutation {
	if c.IsZero() {
		return muts
	}
	return append(muts, bt.Set(Family, []byte(claimColumn), 0, []byte(c.value)))
}

// IfClaim returns a write that applies muts, and reports a match, only if the row still has that claim.
//
// Nor does it apply if the row has an intent that ended before expired, so that a run of claims cannot keep such an
// intent from being met. Intents sort before the claim, which is then not the first cell.
func IfClaim(key string, c Claim, expired time.Time, muts []*pb.Mutation) bt.Write {
	old := bt.Columns(Family, row.Range{Start: intentPrefix, End: intentsFrom(expired)})
	stands := bt.Chain(bt.Interleave(old, anyClaim), bt.FirstCell, anyClaim, bt.ValueIs([]byte(c.value)))
	return bt.Write{Kind: bt.Conditional, Key: key, Predicate: stands, Mutations: muts}
}

// PlaceClaiming is [Place] with a new claim on each row. It also returns the claim of each intent that was placed.
// A row's intents go in one entry with their claim, so that they have one outcome.
func PlaceClaiming(ctx context.Context, target *bt.Table, intents []Placed) ([]bt.Result, []Claim) {
	var writes []bt.Write
	var claims []Claim
	entryOf := make([]int, len(intents))
	latest := make(map[string]int, len(intents))
	for i, in := range intents {
		entry, found := latest[in.Row]
		if !found || len(writes[entry].Mutations) > MaxCleared {
			entry = len(writes)
			latest[in.Row] = entry
			claims = append(claims, NewClaim())
			muts := claims[entry].appendTo(make([]*pb.Mutation, 0, 2))
			writes = append(writes, bt.Write{Key: in.Row, Mutations: muts})
		}
		writes[entry].Mutations = append(writes[entry].Mutations, in.Set(Family))
		entryOf[i] = entry
	}
	outcomes := target.ApplyMany(ctx, writes)
	results := make([]bt.Result, len(intents))
	held := make([]Claim, len(intents))
	for i, entry := range entryOf {
		results[i] = outcomes[entry]
		if results[i].Err == nil {
			held[i] = claims[entry]
		}
	}
	return results, held
}

package meta

import (
	"encoding/binary"
	"math/rand/v2"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// SetToken sets a token that has never been used.
func SetToken() *pb.Mutation { return SetTokenTo(NewToken()) }

// SetTokenTo sets a token from [NewToken].
func SetTokenTo(token []byte) *pb.Mutation { return bt.Set(Family, []byte(tokenColumn), 0, token) }

// NewToken returns a token that has never been used.
func NewToken() []byte {
	token := append(make([]byte, 0, 17), Format)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(token, rand.Uint64()), rand.Uint64())
}

// IfToken returns a write that applies muts only if the row's token is still the given one, and the
// value of Matched that says that it did.
func IfToken(key, token string, muts []*pb.Mutation) (w bt.Write, applied bool) {
	if token == "" {
		return bt.Write{Kind: bt.Conditional, Key: key, Predicate: AnyToken, Else: muts}, false
	}
	return bt.Write{
		Kind: bt.Conditional, Key: key, Predicate: bt.Chain(AnyToken, bt.ValueIs([]byte(token))), Mutations: muts,
	}, true
}

// TokenChanged is a predicate that matches once the row's token is no longer the given one.
func TokenChanged(token string) *pb.RowFilter {
	if token == "" {
		return AnyToken
	}
	return bt.Chain(AnyToken, bt.ValueIsNot([]byte(token)))
}

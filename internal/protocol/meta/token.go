package meta

import (
	"encoding/binary"
	"math/rand/v2"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// SetToken sets a token that has never been used, on a row that has no intent and so no row claim.
func SetToken() *pb.Mutation { return SetTokenTo(NewToken()) }

// SetTokenTo is [SetToken] with a given token.
func SetTokenTo(token []byte) *pb.Mutation { return bt.Set(Family, []byte(tokenColumn), 0, token) }

// TokenMutations is how many mutations [AppendToken] adds.
const TokenMutations = 2

// AppendToken appends what ends every write that copies to a row or clears an intent: it erases the row claim, and
// sets a token from [NewToken]. It erases under any protocol, as others may have read an upgrade before this member.
func AppendToken(muts []*pb.Mutation, token []byte) []*pb.Mutation {
	return append(muts, eraseClaim, SetTokenTo(token))
}

// tokenTag begins the 16 bytes of a token from protocol 3 on. Earlier releases drew all of them at random.
const tokenTag = "btm3"

// NewToken returns a token that has never been used.
func NewToken() []byte {
	token := append(make([]byte, 0, 17), Format)
	token = append(token, tokenTag...)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(token, rand.Uint64()), rand.Uint32())
}

// OfEarlierRelease reports whether a row's token was set by a release before protocol 3.
func OfEarlierRelease(token string) bool {
	return token != "" && !strings.HasPrefix(token[1:], tokenTag)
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

// IfTokenAndUnsealed is [IfToken] for a write that must not follow a seal.
func IfTokenAndUnsealed(key, token string, muts []*pb.Mutation) (w bt.Write, applied bool) {
	spoilt := bt.Interleave(TokenChanged(token), AnySeal)
	return bt.Write{Kind: bt.Conditional, Key: key, Predicate: spoilt, Else: muts}, false
}

// TokenChanged is a predicate that matches once the row's token is no longer the given one.
func TokenChanged(token string) *pb.RowFilter {
	if token == "" {
		return AnyToken
	}
	return bt.Chain(AnyToken, bt.ValueIsNot([]byte(token)))
}

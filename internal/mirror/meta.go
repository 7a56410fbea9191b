package mirror

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/row"
)

// MetaFamily is the target's hidden family. Tokens, seals and intents have timestamp zero and it has no
// GC rule, so a column never has an old version for a predicate to match.
const MetaFamily = "_btm"

// Qualifiers in the meta family.
const (
	aheadPrefix    = "a" // then a family
	intentPrefix   = "i" // then the deadline and a random id; see Intent
	markerColumn   = "m"
	snapshotColumn = "n"
	sealColumn     = "s"
	tokenColumn    = "t"
	unfitColumn    = "u"
	dirtiedColumn  = "w"
	strayColumn    = "x"
)

// metaFormat is the first byte of every token, seal and intent.
const metaFormat = 1

var (
	anyMeta      = bt.Columns(MetaFamily, row.Range{})
	anyIntent    = bt.Columns(MetaFamily, row.Prefix(intentPrefix))
	oldestIntent = bt.Chain(anyIntent, bt.FirstCell)
	anySeal      = bt.Column(MetaFamily, sealColumn)
	anyToken     = bt.Column(MetaFamily, tokenColumn)
	notMeta      = exclude.AllBut(MetaFamily)
	setSeal      = bt.Set(MetaFamily, []byte(sealColumn), 0, []byte{metaFormat})
)

// setToken sets a token that has never been used.
func setToken() *pb.Mutation { return setTokenTo(newToken()) }

func setTokenTo(token []byte) *pb.Mutation { return bt.Set(MetaFamily, []byte(tokenColumn), 0, token) }

func newToken() []byte {
	token := append(make([]byte, 0, 17), metaFormat)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(token, rand.Uint64()), rand.Uint64())
}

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

// newDemand returns an intent that has already expired, which only a sync of the whole row clears.
func newDemand(key string) Intent { return NewIntent(key, time.UnixMilli(0)) }

// Deadline returns when the intent's write ends at the latest, not counting the grace period.
func (in Intent) Deadline() time.Time {
	return time.UnixMilli(int64(binary.BigEndian.Uint64(in.id[1:])))
}

func (in Intent) set(family string) *pb.Mutation {
	return bt.Set(family, in.id[:], 0, append([]byte{metaFormat}, in.Key...))
}

func (in Intent) clear(family string) *pb.Mutation { return bt.DeleteColumn(family, in.id[:], 0, 0) }

// Expired reports whether the intent's write can no longer take effect.
func (m *Mirror) Expired(in Intent) bool {
	return m.Config.Now().After(in.Deadline().Add(m.Config.Timing.Grace))
}

var errMeta = status.Error(codes.DataLoss, "btmigrate: a meta cell is malformed, or was written by a later release")

func parseIntent(c *row.Cell) (Intent, error) {
	var in Intent
	if len(c.Qualifier) != len(in.id) || len(c.Value) < 2 || c.Value[0] != metaFormat {
		return Intent{}, errMeta
	}
	in.Key = string(c.Value[1:])
	copy(in.id[:], c.Qualifier)
	return in, nil
}

// Meta is the hidden part of a target row.
type Meta struct {
	Token   string // empty if the row has never been synced or written
	Sealed  bool
	Intents []Intent // oldest first
}

// Home reports whether a source row that this target row holds is at home there.
func (m *Meta) Home(key string) bool {
	_, dirty := m.intentFor(key)
	return m.Sealed && !dirty
}

// intentFor returns the oldest intent for a source row.
func (m *Meta) intentFor(key string) (Intent, bool) {
	for _, in := range m.Intents {
		if in.Key == key {
			return in, true
		}
	}
	return Intent{}, false
}

// split separates a target row's meta from its data, reusing cells for the data.
func split(cells []row.Cell) (meta Meta, data []row.Cell, err error) {
	start := slices.IndexFunc(cells, func(c row.Cell) bool { return c.Family == MetaFamily })
	if start < 0 {
		return Meta{}, cells, nil
	}
	end := start
	for ; end < len(cells) && cells[end].Family == MetaFamily; end++ {
		switch c := &cells[end]; {
		case string(c.Qualifier) == tokenColumn:
			meta.Token = string(c.Value)
		case string(c.Qualifier) == sealColumn:
			meta.Sealed = true
		case len(c.Qualifier) > 0 && c.Qualifier[0] == intentPrefix[0]:
			in, err := parseIntent(c)
			if err != nil {
				return Meta{}, nil, err
			}
			meta.Intents = append(meta.Intents, in)
		}
	}
	return meta, append(cells[:start], cells[end:]...), nil
}

// ifToken returns a write that applies muts only if the row's token is still the given one, and the
// value of Matched that says that it did.
func ifToken(key, token string, muts []*pb.Mutation) (w bt.Write, applied bool) {
	if token == "" {
		return bt.Write{Kind: bt.Conditional, Key: key, Predicate: anyToken, Else: muts}, false
	}
	return bt.Write{Kind: bt.Conditional, Key: key, Predicate: bt.Chain(anyToken, bt.ValueIs([]byte(token))), Mutations: muts}, true
}

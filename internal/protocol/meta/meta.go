// Package meta is the stored form of the target's hidden family: each row's token, intents, row claim and seal.
package meta

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/row"
)

// Family is the target's hidden family. Tokens, seals and intents have timestamp zero and it has no
// GC rule, so a column never has an old version for a predicate to match.
const Family = "_btm"

// Qualifiers in the meta family.
const (
	AheadPrefix    = "a" // then a family
	intentPrefix   = "i" // then the deadline and a random id; see Intent
	claimColumn    = "k" // IfClaim needs it to sort after the intents
	MarkerColumn   = "m"
	SnapshotColumn = "n"
	sealColumn     = "s"
	tokenColumn    = "t"
	UnfitColumn    = "u"
	DirtiedColumn  = "w"
	StrayColumn    = "x"
)

// Format is the first byte of every token, row claim, seal and intent.
const Format = 1

// Filters that pass parts of a target row, and the mutation that seals it.
var (
	Any          = bt.Columns(Family, row.Range{})
	AnyIntent    = bt.Columns(Family, row.Prefix(intentPrefix))
	OldestIntent = bt.Chain(AnyIntent, bt.FirstCell)
	AnySeal      = bt.Column(Family, sealColumn)
	AnyToken     = bt.Column(Family, tokenColumn)
	Data         = exclude.AllBut(Family)
	SetSeal      = bt.Set(Family, []byte(sealColumn), 0, []byte{Format})
)

// MarkerKey is the target row that says whose target it is. It has cells in the meta family only, so
// it would do no harm to share its key with a row of data. The same goes for the other marks, whose
// keys start with it.
const MarkerKey = "\x00btmigrate"

// IsMarker reports whether a target row describes the migration itself.
func IsMarker(key string) bool { return strings.HasPrefix(key, MarkerKey) }

// IsOnlyMarker reports whether a source row is just the marker that an earlier migration left there.
func IsOnlyMarker(r row.Row) bool {
	return r.Key == MarkerKey && len(r.Cells) > 0 &&
		!slices.ContainsFunc(r.Cells, func(c row.Cell) bool { return c.Family != Family })
}

// ErrMalformed is the error for a cell of the meta family that cannot be understood.
var ErrMalformed = status.Error(codes.DataLoss,
	"btmigrate: a meta cell is malformed, or was written by a later release")

// Row is the hidden part of a target row.
type Row struct {
	Token   string // empty if the row has never been synced or written
	Sealed  bool
	Intents []Intent // oldest first
}

// Home reports whether a source row that this target row holds is at home there.
func (m *Row) Home(key string) bool {
	_, dirty := m.IntentFor(key)
	return m.Sealed && !dirty
}

// IntentFor returns the oldest intent for a source row.
func (m *Row) IntentFor(key string) (Intent, bool) {
	for _, in := range m.Intents {
		if in.Key == key {
			return in, true
		}
	}
	return Intent{}, false
}

// Split separates a target row's meta from its data, reusing cells for the data.
func Split(cells []row.Cell) (meta Row, data []row.Cell, err error) {
	start := slices.IndexFunc(cells, func(c row.Cell) bool { return c.Family == Family })
	if start < 0 {
		return Row{}, cells, nil
	}
	end := start
	for ; end < len(cells) && cells[end].Family == Family; end++ {
		switch c := &cells[end]; {
		case string(c.Qualifier) == tokenColumn:
			meta.Token = string(c.Value)
		case string(c.Qualifier) == sealColumn:
			meta.Sealed = true
		case len(c.Qualifier) > 0 && c.Qualifier[0] == intentPrefix[0]:
			in, err := ParseIntent(c)
			if err != nil {
				return Row{}, nil, err
			}
			meta.Intents = append(meta.Intents, in)
		}
	}
	return meta, append(cells[:start], cells[end:]...), nil
}

// Read reads the meta of one target row.
func Read(ctx context.Context, target *bt.Table, targetRow string) (Row, error) {
	r, err := target.Row(ctx, targetRow, Any)
	if err != nil {
		return Row{}, err
	}
	meta, _, err := Split(r.Cells)
	return meta, err
}

// StrayKey is the row that marks a tenant as having strays.
//
// A stray is a key that does not fit the template, and so stays in the source, but lies among one
// tenant's rows: "acme#settings" under "{tenant}#{user}#{period}". A scan of that tenant must then
// read the source as well. A mark on the target says so, and is made before the stray is written.
func StrayKey(tenant string) string {
	return fmt.Sprintf("%s/%016x", MarkerKey, xxhash.Sum64String(tenant))
}

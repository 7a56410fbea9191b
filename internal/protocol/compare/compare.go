// Package compare says whether the two tables agree on a row, and never takes a write in flight for a
// difference.
package compare

import (
	"bytes"
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/journal"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
)

// Comparer compares the rows of one migration. It is safe for concurrent use.
type Comparer struct {
	cfg     *config.Config
	tables  *tables.Tables
	mapper  *mapper.Mapper
	reader  *reader.Reader
	journal *journal.Journal
}

// New returns the comparer of a migration's tables.
func New(t *tables.Tables, m *mapper.Mapper) *Comparer {
	return &Comparer{cfg: &t.Config, tables: t, mapper: m, reader: reader.New(t, m), journal: journal.New(t)}
}

// Verdict says how a row's two sides compare.
type Verdict uint8

// The verdicts. Missing, Extra and Different describe the target.
const (
	Equal Verdict = iota
	Missing
	Extra
	Different
	// InFlight means that the sides differ while a write to the row is on its way.
	InFlight
	// AtHome means that the row is at home in the target, so that the source no longer matters.
	AtHome
	// Surplus means equal under the GC rules, while the target has an expired cell that the source lacks.
	// The source may have collected it, or the application deleted it. It also means that the two differ
	// only in cells that are about to expire, which a slower clock would take for a difference.
	Surplus
)

var verdictNames = [...]string{"equal", "missing", "extra", "different", "in-flight", "at-home", "equal"}

func (v Verdict) String() string { return verdictNames[v] }

// Mismatch reports whether the verdict is a real difference.
func (v Verdict) Mismatch() bool { return v == Missing || v == Extra || v == Different }

// Diff compares what the application would read on each side: the source row without exclusions
// against the decoded target row, which may be nil. Call it after both reads. It judges by one look,
// so a difference may be a write in flight; see [Comparer.Compare].
func (c *Comparer) Diff(source row.Row, target *reader.Entry) Verdict {
	var have []row.Cell
	if target != nil {
		if target.Home {
			return AtHome
		}
		if target.Err != nil {
			return Different
		}
		have = target.Cells
	}
	mapping := c.mapper.Layout.Of(source.Key)
	want := c.mapper.Rules.Keep(nil, source)
	if mapping.Equal(want, have) || meta.IsOnlyMarker(source) {
		return Equal
	}
	surplus := mapping.Native() && slices.ContainsFunc(have, func(cell row.Cell) bool {
		i, found := slices.BinarySearchFunc(want, cell, row.Compare)
		return !found || !bytes.Equal(want[i].Value, cell.Value)
	})
	now, schema := c.cfg.Now(), c.mapper.Shape().Kept
	want = eval.Collect(nil, want, schema, now)
	have = eval.Collect(nil, have, schema, now)
	surplus = surplus || !mapping.Equal(want, have)
	// Either table may or may not have collected a cell. One time, no earlier than any clock that
	// could have, decides for both.
	at := now.Add(c.cfg.LiveTiming().Grace)
	want = eval.Collect(nil, want, schema, at)
	have = eval.Collect(nil, have, schema, at)
	switch equal := mapping.Equal(want, have); {
	case equal && surplus:
		return Surplus
	case equal:
		return Equal
	case len(have) == 0:
		return Missing
	case len(want) == 0:
		return Extra
	}
	return Different
}

// Compare gives a verdict on each of up to [reader.LookupBatch] keys that no write in flight can spoil. A
// difference counts only if the row was clean under one token both before and after the source was
// read, and the journal had no entry for it in between.
func (c *Comparer) Compare(ctx context.Context, keys []string) ([]Verdict, error) {
	query := reader.Query{Read: bt.Read{ReadOptions: c.tables.Patient()}}
	before, tokens, err := c.reader.LookupTokens(ctx, keys, query)
	if err != nil {
		return nil, err
	}
	source, err := c.tables.ReadSource(ctx, keys, query.Read)
	if err != nil {
		return nil, err
	}
	verdicts := make([]Verdict, len(keys))
	var suspects []string
	var at []int
	for i := range keys {
		switch verdicts[i] = c.Diff(source[i], &before[i]); {
		case !verdicts[i].Mismatch():
		case before[i].Dirty:
			verdicts[i] = InFlight
		default:
			suspects = append(suspects, keys[i])
			at = append(at, i)
		}
	}
	if len(suspects) == 0 {
		return verdicts, nil
	}
	var journalled []string
	err = c.journal.Each(ctx, bt.Points(suspects), func(key string, _ []meta.Intent) error {
		journalled = append(journalled, key)
		return nil
	})
	if err != nil {
		return nil, err
	}
	after, tokensAfter, err := c.reader.LookupTokens(ctx, suspects, query)
	if err != nil {
		return nil, err
	}
	for j, i := range at {
		if after[j].Dirty || tokensAfter[j] != tokens[i] || slices.Contains(journalled, keys[i]) {
			verdicts[i] = InFlight
		}
	}
	return verdicts, nil
}

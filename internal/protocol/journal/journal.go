// Package journal keeps the intents that the target would not take, so that writes go on without it.
package journal

import (
	"context"
	"errors"
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/row"
)

// Family holds the intents that the target would not take, in the row of their source key.
const Family = "j"

// Schema is the journal table's.
func Schema() row.Schema { return row.Schema{Families: []row.Family{{Name: Family}}} }

// Journal is the journal table. It is safe for concurrent use.
type Journal struct{ tables *tables.Tables }

// New returns the journal of a migration.
func New(t *tables.Tables) *Journal { return &Journal{tables: t} }

// Add makes one attempt to record intents in the journal.
func (j *Journal) Add(ctx context.Context, intents []meta.Intent) []bt.Result {
	writes := make([]bt.Write, len(intents))
	for i, in := range intents {
		writes[i] = bt.Write{Key: in.Key, Mutations: []*pb.Mutation{in.Set(Family)}}
	}
	return j.tables.Journal.ApplyAll(ctx, writes)
}

// Clear removes intents from the row of a source key.
func (j *Journal) Clear(ctx context.Context, key string, intents []meta.Intent) error {
	if len(intents) == 0 {
		return nil
	}
	muts := make([]*pb.Mutation, len(intents))
	for i, in := range intents {
		muts[i] = in.Clear(Family)
	}
	return j.tables.Journal.Mutate(ctx, key, muts...)
}

// Each visits the journal's rows in ranges, each with its intents, oldest first.
func (j *Journal) Each(
	ctx context.Context, ranges []row.Range, visit func(key string, intents []meta.Intent) error,
) error {
	oldest := &pb.RowFilter{Filter: &pb.RowFilter_CellsPerRowLimitFilter{CellsPerRowLimitFilter: meta.MaxCleared}}
	read := bt.Read{Ranges: ranges, Filter: oldest, ReadOptions: j.tables.Patient()}
	err := j.tables.Journal.Each(ctx, read, func(r row.Row) (err error) {
		intents := make([]meta.Intent, len(r.Cells))
		for i := range r.Cells {
			if intents[i], err = meta.ParseIntent(&r.Cells[i]); err != nil {
				return err
			}
		}
		return visit(r.Key, intents)
	})
	if err != nil && !errors.Is(err, bt.ErrStop) {
		return fmt.Errorf("read the journal: %w", err)
	}
	return nil
}

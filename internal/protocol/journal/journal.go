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

// Row is the intents of one source key, oldest first. Cells that cannot be understood are left out, so it may have
// none. Nothing clears those, and the row goes on holding up its own tenant.
type Row struct {
	Key     string
	Intents []meta.Intent
}

// ClearAll makes one attempt to remove the intents of rows, in as few requests as they fit.
func (j *Journal) ClearAll(ctx context.Context, rows []Row) error {
	for len(rows) > 0 {
		var writes []bt.Write
		for size := 0; len(rows) > 0 && size+len(rows[0].Intents) <= bt.MaxMutations; rows = rows[1:] {
			size += len(rows[0].Intents)
			writes = append(writes, bt.Write{Key: rows[0].Key, Mutations: clearing(rows[0].Intents)})
		}
		for _, res := range j.tables.Journal.ApplyAll(ctx, writes) {
			if res.Err != nil {
				return fmt.Errorf("clear the journal: %w", res.Err)
			}
		}
	}
	return nil
}

func clearing(intents []meta.Intent) []*pb.Mutation {
	muts := make([]*pb.Mutation, len(intents))
	for i, in := range intents {
		muts[i] = in.Clear(Family)
	}
	return muts
}

// Each visits the journal's rows in ranges, each with its intents as [Row] has them.
func (j *Journal) Each(
	ctx context.Context, ranges []row.Range, visit func(key string, intents []meta.Intent) error,
) error {
	return j.each(ctx, ranges, 0, visit)
}

func (j *Journal) each(
	ctx context.Context, ranges []row.Range, page int64, visit func(key string, intents []meta.Intent) error,
) error {
	oldest := &pb.RowFilter{Filter: &pb.RowFilter_CellsPerRowLimitFilter{CellsPerRowLimitFilter: meta.MaxCleared}}
	read := bt.Read{Ranges: ranges, Filter: oldest, ReadOptions: j.tables.Patient()}
	read.Page = page
	err := j.tables.Journal.Each(ctx, read, func(r row.Row) error {
		intents := make([]meta.Intent, 0, len(r.Cells))
		for i := range r.Cells {
			if in, err := meta.ParseIntent(&r.Cells[i]); err == nil {
				intents = append(intents, in)
			}
		}
		return visit(r.Key, intents)
	})
	if err != nil && !errors.Is(err, bt.ErrStop) {
		return fmt.Errorf("read the journal: %w", err)
	}
	return nil
}

// A page is a third of a second's work for a drainer at 5 ms a call, and a few megabytes.
const (
	pageRows     = 4096
	pageIntents  = 64 << 10
	pageKeyBytes = 2 << 20
)

// Page is a run of the journal's rows.
type Page struct {
	Rows []Row
	// Next is where the next page starts. It is empty if this is the last.
	Next string
}

// ReadPage returns the page that starts at a key.
func (j *Journal) ReadPage(ctx context.Context, from string) (page Page, err error) {
	var intentCount, keyBytes int
	err = j.each(ctx, []row.Range{{Start: from}}, pageRows, func(key string, intents []meta.Intent) error {
		page.Rows = append(page.Rows, Row{Key: key, Intents: intents})
		intentCount += len(intents)
		keyBytes += len(key) * (1 + len(intents)) // each intent has a copy
		if len(page.Rows) < pageRows && intentCount < pageIntents && keyBytes < pageKeyBytes {
			return nil
		}
		page.Next = row.Point(key).End
		return bt.ErrStop
	})
	return page, err
}

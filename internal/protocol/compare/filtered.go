package compare

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/row"
)

// FilterDiffers reports whether a filter gives another answer from the target than from the source, for a
// row that is the same in both. The row must be exactly so, clean under one token and out of the journal,
// before and after: a cell that only one side has collected or excludes may change the answer too.
func (c *Comparer) FilterDiffers(ctx context.Context, key string, filter *pb.RowFilter) (bool, error) {
	if eval.Random(filter) {
		return false, nil
	}
	keys := []string{key}
	whole := bt.Read{ReadOptions: c.tables.Patient()}
	look := func(filter *pb.RowFilter) (source row.Row, target reader.Entry, token string, err error) {
		read := whole
		read.Filter = filter
		targets, tokens, err := c.reader.LookupTokens(ctx, keys, reader.Query{Read: read})
		if err != nil {
			return source, target, "", err
		}
		sources, err := c.tables.ReadSource(ctx, keys, read)
		return sources[0], targets[0], tokens[0], err
	}
	before, stored, token, err := look(nil)
	if err != nil || stored.Dirty || stored.Home || !row.Equal(before.Cells, stored.Cells) {
		return false, err
	}
	want, got, _, err := look(filter)
	if err != nil || row.Equal(want.Cells, got.Cells) {
		return false, err
	}
	journalled := false
	err = c.journal.Each(ctx, bt.Points(keys), func(string, []meta.Intent) error {
		journalled = true
		return nil
	})
	if err != nil || journalled {
		return false, err
	}
	after, stored, tokenAfter, err := look(nil)
	unchanged := tokenAfter == token && !stored.Dirty && row.Equal(before.Cells, after.Cells) &&
		row.Equal(before.Cells, stored.Cells)
	return err == nil && unchanged, err
}

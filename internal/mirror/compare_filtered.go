package mirror

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

// FilterDiffers reports whether a filter gives another answer from the target than from the source, for a
// row that is the same in both. The row must be exactly so, clean under one token and out of the journal,
// before and after: a cell that only one side has collected or excludes may change the answer too.
func (m *Mirror) FilterDiffers(ctx context.Context, key string, filter *pb.RowFilter) (bool, error) {
	if eval.Random(filter) {
		return false, nil
	}
	keys, whole := []string{key}, bt.Read{ReadOptions: m.Patient()}
	look := func(filter *pb.RowFilter) (source row.Row, target Entry, token string, err error) {
		read := whole
		read.Filter = filter
		r, err := m.prepare(Query{Read: read})
		if err != nil {
			return source, target, "", err
		}
		targets, tokens, err := r.lookup(ctx, keys)
		if err != nil {
			return source, target, "", err
		}
		sources, err := m.ReadSource(ctx, keys, read)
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
	err = m.EachJournalled(ctx, bt.Points(keys), func(string, []Intent) error {
		journalled = true
		return nil
	})
	if err != nil || journalled {
		return false, err
	}
	after, stored, tokenAfter, err := look(nil)
	unchanged := tokenAfter == token && !stored.Dirty && row.Equal(before.Cells, after.Cells) && row.Equal(before.Cells, stored.Cells)
	return err == nil && unchanged, err
}

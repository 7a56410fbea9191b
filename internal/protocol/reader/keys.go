package reader

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// anyMeta passes the meta family. Unlike meta.Any, it is no error once finish has removed that.
var anyMeta = &pb.RowFilter{Filter: &pb.RowFilter_FamilyNameRegexFilter{FamilyNameRegexFilter: meta.Family}}

// Keys visits each source key in a range whose slot has a cell or an intent, in the target's order. It decodes
// nothing, so it also finds rows that have expired or are damaged. If the layout cannot tell where the range lies,
// it reads the keys of the whole target.
func (rd *Reader) Keys(ctx context.Context, keys row.Range, visit func(key string) error) error {
	ranges := []row.Range{keys}
	data := bt.Chain(meta.Data, bt.KeysOnly)
	if rd.mapper.Layout.Shared() {
		data = bt.Chain(meta.Data, bt.Latest, bt.StripValue)
	}
	read := bt.Read{Filter: bt.Interleave(data, anyMeta), ReadOptions: rd.tables.Patient()}
	read.Ranges, _ = rd.mapper.Covers(ranges)
	scan := targetScan{reading: &reading{reader: rd}, ranges: ranges}
	return rd.tables.Target.Each(ctx, read, func(found row.Row) error {
		if err := scan.load(found); err != nil {
			return err
		}
		for _, slot := range scan.slots {
			if err := visit(slot.key); err != nil {
				return err
			}
		}
		return nil
	})
}

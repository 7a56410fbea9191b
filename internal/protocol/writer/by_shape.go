package writer

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// partsOf returns a writer for each part of a table with several shapes of key. A part's writer is given only writes
// whose rows are its own, once they are bound for the target.
func partsOf(p Parts) (parts []*Writer) {
	for _, part := range p.Mapper.Parts() {
		p.Mapper = part
		parts = append(parts, New(p))
	}
	return parts
}

// writeByShape is [Writer.writeTarget] for such a table.
func (wr *Writer) writeByShape(ctx context.Context, writes []*Request) {
	byPart := make([][]*Request, len(wr.byShape))
	var used []int
	for _, w := range writes {
		part := wr.mapper.Layout.PartOf(w.Key)
		if part < 0 { // classify has answered every write that has no slot
			w.Result = bt.Result{Err: bt.Refusal(fmt.Errorf("row %q has no place in the target", w.Key))}
			continue
		}
		if len(byPart[part]) == 0 {
			used = append(used, part)
		}
		byPart[part] = append(byPart[part], w)
	}
	eachAtOnce(used, func(part int) { wr.byShape[part].writeTarget(ctx, byPart[part]) })
}

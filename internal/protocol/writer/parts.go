package writer

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/tenants"
)

// Each step of a write is taken for all its entries before the next. A very large one that ran out of time would have
// placed its intents or its seals, stored nothing, and fare no better when it was tried again. So it goes in parts,
// each with its own view of the log and its own write_timeout.
const (
	partEntries = 1000
	partsAtOnce = 4
)

// Write gives each of writes its result. If there are several, all are plain. own is the source
// under the caller's app profile, which serves requests that concern only pending tenants.
func (wr *Writer) Write(ctx context.Context, writes []Request, own *bt.Table) {
	if len(writes) <= partEntries || wr.Pending(writes) {
		wr.writePart(ctx, writes, own)
		return
	}
	var group errgroup.Group
	group.SetLimit(partsAtOnce)
	for _, places := range wr.parts(writes) {
		group.Go(func() error {
			part := make([]Request, len(places))
			for i, place := range places {
				part[i] = writes[place]
			}
			wr.writePart(ctx, part, own)
			for i, place := range places {
				writes[place] = part[i]
			}
			return nil
		})
	}
	_ = group.Wait() // none returns an error
	dirtied := 0
	for i := range writes {
		if writes[i].onTarget {
			dirtied++
		}
	}
	if dirtied > 0 {
		wr.queue.AwaitNotes(ctx, dirtied)
	}
}

// Pending reports whether writes concern only pending tenants. They then take one step, as on a plain table.
func (wr *Writer) Pending(writes []Request) bool {
	view := wr.lease.View()
	for i := range writes {
		if tenant, _ := wr.mapper.Tenants.Of(writes[i].Key); view.Rung(tenant) != tenants.RungPending {
			return false
		}
	}
	return true
}

// parts divides the indices of writes. The writes to one target row stay together and in order, to share their calls.
func (wr *Writer) parts(writes []Request) (parts [][]int) {
	partOf := make(map[string]int, len(writes))
	for i := range writes {
		row := wr.sharedRow(writes[i].Key)
		n, met := partOf[row]
		if !met {
			if len(parts) == 0 || len(parts[len(parts)-1]) >= partEntries {
				parts = append(parts, make([]int, 0, partEntries))
			}
			n = len(parts) - 1
			partOf[row] = n
		}
		parts[n] = append(parts[n], i)
	}
	return parts
}

// sharedRow returns the target row that key may share with others, or else key.
func (wr *Writer) sharedRow(key string) string {
	if !wr.mapper.Layout.Shared() {
		return key
	}
	if slot, err := wr.mapper.Layout.Locate(key); err == nil {
		return slot.Row
	}
	return key
}

// end says that the write's result is final.
func (w *Request) end() {
	if w.Ended != nil {
		w.Ended.End(w.Index, w.Result.Err)
		w.Ended = nil
	}
}

// endAll ends writes, but for those of rest.
func endAll(writes []*Request, rest ...*Request) {
	for _, w := range writes {
		if !slices.Contains(rest, w) {
			w.end()
		}
	}
}

// outOfTime returns the error for a write that is not begun, because its caller has gone or is about to.
func outOfTime(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return bt.Annotate(bt.Status(err), "the write was not made")
	}
	return nil
}

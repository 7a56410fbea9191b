package rowsync

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// sourceRead is one request for the slots of several syncs.
type sourceRead struct {
	scope mapper.Scope
	wants map[string]want
}

type want struct {
	row  *rowSync
	slot *slotSync
}

// openReads is how many of the latest requests a slot tries to join. Trying all costs more than a request does.
const openReads = 3

// planReads shares out the slots among few requests. A slot with a partial scope is never put in a request for
// whole rows.
func planReads(rows []*rowSync) (reads []*sourceRead) {
	whole := &sourceRead{wants: map[string]want{}}
	for _, r := range rows {
		r.unread = 0
		for i := range r.slots {
			slot := &r.slots[i]
			if r.settled || slot.Scope.Empty() {
				continue
			}
			r.unread++
			read := whole
			if slot.Scope.Partial() {
				read = join(reads[max(0, len(reads)-openReads):], slot.Scope)
			}
			if read == nil {
				read = &sourceRead{scope: slot.Scope, wants: map[string]want{}}
				reads = append(reads, read)
			}
			read.wants[slot.Key] = want{r, slot}
		}
	}
	if len(whole.wants) > 0 {
		reads = append(reads, whole)
	}
	return reads
}

// join widens one of reads to cover scope, and returns it. It returns nil if no filter could.
func join(reads []*sourceRead, scope mapper.Scope) *sourceRead {
	for _, read := range reads {
		if both := read.scope.Union(scope); both.Partial() {
			read.scope = both
			return read
		}
	}
	return nil
}

// copier is the part of a round that reads the source.
type copier struct {
	*Syncer
	writers  *sync.WaitGroup
	patience time.Duration
	staging  sync.Mutex // a row's slots may come from several requests
}

// copyRows makes its reads side by side, and starts to write each target row as soon as all of its slots have arrived.
func (c *copier) copyRows(ctx context.Context, rows []*rowSync) error {
	reads := planReads(rows)
	for _, r := range rows {
		if !r.settled && r.unread == 0 {
			c.write(ctx, r)
		}
	}
	if len(reads) == 1 {
		return c.read(ctx, reads[0])
	}
	var readers errgroup.Group
	readers.SetLimit(BatchSize)
	for _, read := range reads {
		readers.Go(func() error { return c.read(ctx, read) })
	}
	return readers.Wait()
}

func (c *copier) read(ctx context.Context, read *sourceRead) error {
	heard := func() {}
	if read.scope.Wide() {
		if err := c.wideReads.Acquire(ctx, 1); err != nil {
			return err
		}
		release := sync.OnceFunc(func() { c.wideReads.Release(1) })
		defer release()
		// One that hangs holds no row, and must not keep the others waiting.
		silence := time.AfterFunc(interval.Stalled(c.cfg.LiveTiming()), release)
		heard = func() { silence.Stop() }
		defer heard()
	}
	arrive := func(source row.Row) error {
		heard()
		w, wanted := read.wants[source.Key]
		delete(read.wants, source.Key)
		if wanted && c.stage(ctx, w, source) {
			c.write(ctx, w.row)
		}
		return nil
	}
	keys := slices.Sorted(maps.Keys(read.wants))
	request := bt.Read{Filter: read.scope.Filter(), ReadOptions: bt.ReadOptions{Keep: true, Stall: c.patience}}
	if err := readKeys(ctx, c.tables.Source, keys, request, arrive); err != nil {
		return err
	}
	for _, key := range keys { // what is left does not exist
		_ = arrive(row.Row{Key: key})
	}
	return nil
}

// readKeys visits those of keys that have cells. A single one is read as an application's row is, which takes none of
// the few streams that scans may use.
func readKeys(ctx context.Context, table *bt.Table, keys []string, read bt.Read, visit func(row.Row) error) error {
	if len(keys) > 1 {
		read.Ranges = bt.Points(keys)
		return table.Each(ctx, read, visit)
	}
	ctx, cancel := within(ctx, read.Stall)
	defer cancel()
	found, err := table.Row(ctx, keys[0], read.Filter)
	if err != nil || len(found.Cells) == 0 {
		return err
	}
	return visit(found)
}

func (c *copier) write(ctx context.Context, r *rowSync) {
	weight := int64(min(r.size, maxSyncBytes))
	if err := c.inFlight.Acquire(ctx, weight); err != nil {
		r.finish(err)
		return
	}
	r.writing = true
	c.writers.Go(func() {
		c.writeRow(r.context(ctx), r)
		c.inFlight.Release(weight)
		r.end(nil)
	})
}

// stage adds one slot to its row's write, and reports whether the write is complete.
func (c *copier) stage(ctx context.Context, w want, source row.Row) bool {
	source.Cells = slices.DeleteFunc(source.Cells, func(c row.Cell) bool { return !w.slot.Scope.Contains(&c) })
	err := c.marks.NoteLeads(ctx, source.Cells) // it may make a call, so the lock comes after

	c.staging.Lock()
	defer c.staging.Unlock()
	r := w.row
	if r.settled {
		return false
	}
	if err == nil {
		r.muts, err = c.mapper.AppendReplace(r.muts, w.slot.slot, w.slot.Scope, source, c.lease.View().Lapsed(time.Now()))
	}
	if err != nil {
		r.finish(err)
		return false
	}
	r.size += source.Size()
	r.unread--
	return r.unread == 0
}

// fitsOneWrite reports whether some mutations, and the token after them, need no parts.
func fitsOneWrite(mutations, size int) bool {
	return mutations+meta.TokenMutations <= mapper.PartMutations() && size <= mapper.PartBytes
}

// writeRow writes a row's slots under a new token, if its token is unchanged or its row claim stands. Otherwise it
// leaves the row unsettled, for another round.
func (s *Syncer) writeRow(ctx context.Context, r *rowSync) {
	muts := r.appendClears(r.muts)
	r.muts = nil
	fits := fitsOneWrite(len(muts), r.size)
	claimed := !r.shortcut.Claim.IsZero()
	switch {
	case claimed && fits:
		s.writeClaimed(ctx, r, muts)
	case claimed: // parts need the token, which the next round reads
	case fits:
		s.writeIfToken(ctx, r, muts)
	default:
		s.writeParts(ctx, r, muts)
	}
}

func (s *Syncer) writeIfToken(ctx context.Context, r *rowSync, muts []*pb.Mutation) {
	muts = meta.AppendToken(muts, meta.NewToken())
	write, applied := meta.IfToken(r.key, r.token, muts)
	if res := s.tables.Target.Apply(ctx, write); res.Err != nil || res.Matched == applied {
		r.finish(res.Err)
	}
}

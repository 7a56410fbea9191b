package rowsync

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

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

// planReads shares out the slots among as few requests as their scopes allow. A slot with a partial
// scope is never put in a request for whole rows.
func planReads(rows []*rowSync) (reads []*sourceRead) {
	for _, r := range rows {
		r.unread = 0
		for i := range r.slots {
			slot := &r.slots[i]
			if r.settled || slot.Scope.Empty() {
				continue
			}
			r.unread++
			at := slices.IndexFunc(reads, func(read *sourceRead) bool {
				return read.scope.Partial() == slot.Scope.Partial() &&
					read.scope.Union(slot.Scope).Partial() == slot.Scope.Partial()
			})
			if at < 0 {
				at = len(reads)
				reads = append(reads, &sourceRead{scope: slot.Scope, wants: map[string]want{}})
			}
			reads[at].scope = reads[at].scope.Union(slot.Scope)
			reads[at].wants[slot.Key] = want{r, slot}
		}
	}
	return reads
}

// copyRows reads the source and writes each target row as soon as all of its slots have arrived.
func (s *Syncer) copyRows(ctx context.Context, rows []*rowSync) error {
	var writers sync.WaitGroup
	defer writers.Wait()
	write := func(r *rowSync) {
		weight := int64(min(r.size, maxSyncBytes))
		if err := s.inFlight.Acquire(ctx, weight); err != nil {
			r.finish(err)
			return
		}
		writers.Go(func() {
			defer s.inFlight.Release(weight)
			s.writeRow(ctx, r)
		})
	}
	reads := planReads(rows)
	for _, r := range rows {
		if !r.settled && r.unread == 0 {
			write(r)
		}
	}
	for _, read := range reads {
		arrive := func(source row.Row) error {
			w, ok := read.wants[source.Key]
			delete(read.wants, source.Key)
			if ok && s.stage(ctx, w, source) {
				write(w.row)
			}
			return nil
		}
		keys := slices.Sorted(maps.Keys(read.wants))
		request := bt.Read{Ranges: bt.Points(keys), Filter: read.scope.Filter(), ReadOptions: bt.ReadOptions{Keep: true}}
		if err := s.tables.Source.Each(ctx, request, arrive); err != nil {
			return err
		}
		for _, key := range keys { // what is left does not exist
			_ = arrive(row.Row{Key: key})
		}
	}
	return nil
}

// stage adds one slot to its row's write, and reports whether the write is complete.
func (s *Syncer) stage(ctx context.Context, w want, source row.Row) bool {
	r := w.row
	if r.settled {
		return false
	}
	source.Cells = slices.DeleteFunc(source.Cells, func(c row.Cell) bool { return !w.slot.Scope.Contains(&c) })
	err := s.marks.NoteLeads(ctx, source.Cells)
	if err == nil {
		r.muts, err = s.mapper.AppendReplace(r.muts, w.slot.slot, w.slot.Scope, source, s.lease.View().Lapsed(time.Now()))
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

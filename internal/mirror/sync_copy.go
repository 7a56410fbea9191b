package mirror

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// sourceRead is one request for the slots of several syncs.
type sourceRead struct {
	scope Scope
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
			s := &r.slots[i]
			if r.settled || s.Scope.empty() {
				continue
			}
			r.unread++
			at := slices.IndexFunc(reads, func(read *sourceRead) bool {
				return read.scope.partial == s.Scope.partial && read.scope.Union(s.Scope).partial == s.Scope.partial
			})
			if at < 0 {
				at, reads = len(reads), append(reads, &sourceRead{scope: s.Scope, wants: map[string]want{}})
			}
			reads[at].scope = reads[at].scope.Union(s.Scope)
			reads[at].wants[s.Key] = want{r, s}
		}
	}
	return reads
}

// copyRows reads the source and writes each target row as soon as all of its slots have arrived.
func (m *Mirror) copyRows(ctx context.Context, rows []*rowSync) error {
	var writers sync.WaitGroup
	defer writers.Wait()
	write := func(r *rowSync) {
		weight := int64(min(r.size, maxSyncBytes))
		if err := m.inFlight.Acquire(ctx, weight); err != nil {
			r.finish(err)
			return
		}
		writers.Go(func() {
			defer m.inFlight.Release(weight)
			m.writeRow(ctx, r)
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
			if ok && m.stage(ctx, w, source) {
				write(w.row)
			}
			return nil
		}
		keys := slices.Sorted(maps.Keys(read.wants))
		request := bt.Read{Ranges: bt.Points(keys), Filter: read.scope.filter(), ReadOptions: bt.ReadOptions{Keep: true}}
		if err := m.Source.Each(ctx, request, arrive); err != nil {
			return err
		}
		for _, key := range keys { // what is left does not exist
			_ = arrive(row.Row{Key: key})
		}
	}
	return nil
}

// stage adds one slot to its row's write, and reports whether the write is complete.
func (m *Mirror) stage(ctx context.Context, w want, source row.Row) bool {
	r := w.row
	if r.settled {
		return false
	}
	source.Cells = slices.DeleteFunc(source.Cells, func(c row.Cell) bool { return !w.slot.Scope.contains(&c) })
	err := m.NoteLeads(ctx, source.Cells)
	if err == nil {
		r.muts, err = m.appendReplace(r.muts, w.slot.slot, w.slot.Scope, source)
	}
	if err != nil {
		r.finish(err)
		return false
	}
	r.size += source.Size()
	r.unread--
	return r.unread == 0
}

// writeRow writes a row's slots under a new token, if its token is unchanged. Otherwise it leaves the
// row unsettled, for another round.
func (m *Mirror) writeRow(ctx context.Context, r *rowSync) {
	muts := r.muts
	r.muts = nil
	for _, s := range r.slots {
		for _, in := range s.Intents {
			muts = append(muts, in.clear(MetaFamily))
		}
	}
	if len(muts) >= partMutations() || r.size > partBytes {
		m.writeParts(ctx, r, muts)
		return
	}
	muts = append(muts, setToken())
	write, applied := ifToken(r.key, r.token, muts)
	if res := m.Target.Apply(ctx, write); res.Err != nil || res.Matched == applied {
		r.finish(res.Err)
	}
}

package writer

import (
	"context"
	"slices"
	"sync"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// A conditional write takes one row, so a large bulk write moves its rows home in three calls that take many: it seals
// them all, reads which have intents, and writes the others. That needs no condition, as a row that is sealed and
// clean stays at home. It takes no new intent, and a sync that read it before the seal either stores what it already
// holds, or is refused its first part. The write's new token then dooms any that is left.
//
// The seals set no token, or a stream of bulk writes would starve the syncs of a row that they are waiting for.

// sealBatch is how many entries share their three calls. The service reads a request's keys one after another.
const sealBatch = 500

// sealsInBulk reports whether writes should share their calls. Up to fanOut are quicker one by one, in a single round
// trip. And the first part of an earlier release's sync would make a row dirty in spite of its seal.
func (wr *Writer) sealsInBulk(writes []*Request) bool {
	return len(writes) > fanOut && wr.mapper.Layout.Native() && wr.lease.View().Protocol >= log.Protocol3
}

// writeBulk answers the writes whose rows are clean. It returns the rest, of which nothing has been applied.
func (wr *Writer) writeBulk(ctx context.Context, writes []*Request) (rest []*Request) {
	var mu sync.Mutex
	eachAtOnce(slices.Collect(slices.Chunk(writes, sealBatch)), func(some []*Request) {
		var left []*Request
		_, err := wr.inFlight(ctx, some, func(ctx context.Context, flight control.Flight) outcome {
			if flight.Finished() {
				wr.writeFinishedBulk(ctx, some, true)
				return done
			}
			left = wr.sealAndWrite(ctx, some)
			return done
		})
		if err != nil {
			fail(some, err)
		}
		endAll(some, left...)
		mu.Lock()
		defer mu.Unlock()
		rest = append(rest, left...)
	})
	return rest
}

// entry is a write of a bulk request, and its form for the target.
type entry struct {
	request *Request
	lowered bt.Write
}

func (wr *Writer) sealAndWrite(ctx context.Context, writes []*Request) (rest []*Request) {
	var entries []entry
	for _, w := range writes {
		lowered, _, err := wr.lower(w, false)
		w.Result = bt.Result{Err: err}
		switch {
		case err != nil || len(lowered.Mutations) == 0:
		case len(lowered.Mutations) >= bt.MaxMutations: // no room for the token
			rest = append(rest, w)
		default:
			entries = append(entries, entry{request: w, lowered: lowered})
		}
	}
	entries = wr.sealAll(ctx, entries)
	dirty, err := wr.dirtyRows(ctx, entries)
	var clean []entry
	for _, e := range entries {
		switch {
		case err != nil:
			e.request.Result.Err = bt.Annotate(err, "the write was not made")
		case dirty[e.lowered.Key]:
			rest = append(rest, e.request)
		default:
			e.lowered.Mutations = append(slices.Clip(e.lowered.Mutations), meta.SetToken())
			clean = append(clean, e)
		}
	}
	wr.sendEntries(ctx, clean)
	return rest
}

// sealAll seals the entries' rows. It answers those whose seal failed, and returns the others.
func (wr *Writer) sealAll(ctx context.Context, entries []entry) (sealed []entry) {
	seal := []*pb.Mutation{meta.SetSeal}
	seals := make([]bt.Write, len(entries))
	for i, e := range entries {
		seals[i] = bt.Write{Key: e.lowered.Key, Mutations: seal}
	}
	for i, res := range wr.tables.Target.ApplyAll(ctx, seals) {
		if res.Err != nil {
			entries[i].request.Result.Err = bt.Annotate(res.Err, "the write was not made")
			continue
		}
		sealed = append(sealed, entries[i])
	}
	return sealed
}

// dirtyRows returns the target rows of entries that have an intent.
func (wr *Writer) dirtyRows(ctx context.Context, entries []entry) (map[string]bool, error) {
	dirty := map[string]bool{}
	if len(entries) == 0 {
		return dirty, nil
	}
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.lowered.Key
	}
	read := bt.Read{Ranges: bt.Points(keys), Filter: meta.OldestIntent, ReadOptions: bt.ReadOptions{Keep: true}}
	err := wr.tables.Target.Each(ctx, read, func(r row.Row) error {
		dirty[r.Key] = true
		return nil
	})
	return dirty, err
}

func (wr *Writer) sendEntries(ctx context.Context, entries []entry) {
	writes := make([]bt.Write, len(entries))
	for i, e := range entries {
		writes[i] = e.lowered
	}
	for i, res := range wr.tables.Target.ApplyMany(ctx, writes) {
		entries[i].request.Result = res
	}
}

// writeFinishedBulk sends a bulk write on as one, now that no row needs sealing. ended means that the whole migration
// has finished.
func (wr *Writer) writeFinishedBulk(ctx context.Context, writes []*Request, ended bool) {
	var entries []entry
	for _, w := range writes {
		lowered, _, err := wr.lower(w, ended)
		w.Result.Err = err
		if err == nil && len(lowered.Mutations) > 0 {
			entries = append(entries, entry{request: w, lowered: lowered})
		}
	}
	wr.sendEntries(ctx, entries)
}

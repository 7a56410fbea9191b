package rowsync

import (
	"context"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
)

// Under a layout that hides cells, a write at home is a compare-and-set, and a row takes only one of those in a round
// trip. No proxy knows how often the others write a row. But while the row's syncs are losing their races, the intents
// of all of them pile up in it, and their deadlines tell.

// A row is crowded from 100 writes a second. At 5 ms a call, writes begin to fail at about twice that.
const (
	crowdWrites = 20
	crowdSpan   = 200 * time.Millisecond
)

// checkCrowd looks at a source row whose sync has just lost, unless it has looked at one lately.
func (q *Queue) checkCrowd(ctx context.Context, key string) {
	m := q.syncer.mapper.Of(key)
	now := time.Now().UnixNano()
	due := q.nextCrowdCheck.Load()
	if m.Layout.Native() || now < due || !q.nextCrowdCheck.CompareAndSwap(due, now+int64(interval.CrowdCheck)) {
		return
	}
	slot, err := m.Layout.Locate(key)
	if err != nil {
		return
	}
	ctx, cancel := q.syncer.tables.Promptly(ctx)
	defer cancel()
	rowMeta, err := meta.Read(ctx, q.syncer.tables.Target, slot.Row)
	if err != nil { // the syncs themselves report a target that fails
		return
	}
	rivals := rowMeta.Intents
	if m.Shape().ByFamily { // other rows of the entity will not be in its way
		rivals = slices.DeleteFunc(rivals, func(in meta.Intent) bool { return in.Key != key })
	}
	if crowded(rivals) {
		q.observer.Crowded(q.syncer.lease.View().State, key)
	}
}

// crowded reports whether intents, oldest first, show a crowded row. The entries of a bulk write share a deadline,
// and count once.
func crowded(intents []meta.Intent) bool {
	deadlines := make([]time.Time, len(intents))
	for i, in := range intents {
		deadlines[i] = in.Deadline()
	}
	deadlines = slices.CompactFunc(deadlines, time.Time.Equal)
	for i := crowdWrites; i < len(deadlines); i++ {
		if deadlines[i].Sub(deadlines[i-crowdWrites]) <= crowdSpan {
			return true
		}
	}
	return false
}

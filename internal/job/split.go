package job

import (
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
)

// worthSplitting spares a shard that has run for less than least since its last split, and one that
// seems about to end. That is only a guess, so it does not spare it for long.
func (w *worker) worthSplitting(least time.Duration) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	age, poll := time.Since(w.estimate.since), w.job.Config.LiveTiming().Poll
	endsSoon := float64(age)*w.stored.Left < float64(poll)*(w.estimate.left-w.stored.Left)
	return age >= least && (!endsSoon || age >= 4*poll)
}

// split gives away the far half of what remains, if there is one.
func (w *worker) split() (ok bool) {
	w.change(func(sh *shard) {
		w.measure()
		var at position
		at, ok = w.middle(sh)
		if ok {
			sh.Left /= 2
			sh.Gave = append(slices.Clip(sh.Gave), shard{
				ID:   keylist.Digest(sh.ID, fmt.Sprint(len(sh.Gave))),
				Side: sh.Side, Start: at, Next: at, End: sh.End, Left: sh.Left,
			})
			sh.End = at
		}
		w.estimate.reset(*sh)
	})
	return ok
}

func (w *worker) middle(sh *shard) (position, bool) {
	if sh.Side == list { // the piece under way stays as it is, for Next.Key refers to it
		from := sh.Next.Index + listChunk
		return position{Index: max(from, (sh.Next.Index+sh.End.Index)/2)}, from < sh.End.Index
	}
	next := string(sh.Next.Key)
	if points := within(w.job.partition.Points[sh.Side], next, string(sh.End.Key)); len(points) > 0 {
		return position{Key: text.Bytes(points[len(points)/2])}, true
	}
	mid, ok := midpoint(next, w.estimate.last)
	mid = w.job.align(sh.Side, mid)
	return position{Key: text.Bytes(mid)}, ok && mid > next
}

// estimate is how much of a shard is left.
type estimate struct {
	since time.Time
	left  float64  // of the shard, at that time
	from  position // where it then stood
	// first is the first key passed since, and last the last key of the piece under way.
	first, last string
}

func (e *estimate) reset(sh shard) { *e = estimate{since: time.Now(), left: sh.Left, from: sh.Next} }

// measure updates the shard's Left. The caller holds the lock.
func (w *worker) measure() {
	sh, e := &w.stored.shard, &w.estimate
	var done float64
	if sh.Side == list {
		done = float64(sh.Next.Index-e.from.Index) / float64(max(sh.End.Index-e.from.Index, 1))
	} else {
		points := within(w.job.partition.Points[sh.Side], string(e.from.Key), string(sh.End.Key))
		passed, _ := slices.BinarySearch(points, string(sh.Next.Key))
		low, high := e.first, e.last
		if passed > 0 {
			low = max(low, points[passed-1])
		}
		if passed < len(points) {
			high = min(high, points[passed])
		}
		done = float64(passed)
		if e.first != "" {
			done += between(low, high, string(sh.Next.Key))
		}
		done /= float64(len(points) + 1)
	}
	sh.Left = min(sh.Left, e.left*(1-done))
}

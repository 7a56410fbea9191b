package job

import (
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// worthSplitting spares a shard that has run for less than least since its last split, and one that
// seems about to end. That is only a guess, so it does not spare it for long.
func (s *stint) worthSplitting(least time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	age, poll := time.Since(s.gauge.since), s.job.Config.Timing.Poll
	endsSoon := float64(age)*s.slot.Left < float64(poll)*(s.gauge.left-s.slot.Left)
	return age >= least && (!endsSoon || age >= 4*poll)
}

// split gives away the far half of what remains, if there is one.
func (s *stint) split() (ok bool) {
	s.change(func(sh *shard) {
		s.measure()
		var at position
		at, ok = s.middle(sh)
		if ok {
			sh.Left /= 2
			sh.Gave = append(slices.Clip(sh.Gave), shard{
				ID:   digest(sh.ID, fmt.Sprint(len(sh.Gave))),
				Side: sh.Side, Start: at, Next: at, End: sh.End, Left: sh.Left,
			})
			sh.End = at
		}
		s.gauge.reset(*sh)
	})
	return ok
}

func (s *stint) middle(sh *shard) (position, bool) {
	if sh.Side == list { // the piece under way stays as it is, for Next.Key refers to it
		from := sh.Next.Index + listChunk
		return position{Index: max(from, (sh.Next.Index+sh.End.Index)/2)}, from < sh.End.Index
	}
	next := string(sh.Next.Key)
	if points := within(s.job.plan.Points[sh.Side], next, string(sh.End.Key)); len(points) > 0 {
		return position{Key: text.Bytes(points[len(points)/2])}, true
	}
	mid, ok := midpoint(next, s.gauge.last)
	mid = s.job.align(sh.Side, mid)
	return position{Key: text.Bytes(mid)}, ok && mid > next
}

// gauge estimates how much of a shard is left.
type gauge struct {
	since time.Time
	left  float64  // of the shard, at that time
	from  position // where it then stood
	// first is the first key passed since, and last the last key of the piece under way.
	first, last string
}

func (g *gauge) reset(sh shard) { *g = gauge{since: time.Now(), left: sh.Left, from: sh.Next} }

// measure updates the shard's Left. The caller holds the lock.
func (s *stint) measure() {
	sh, g := &s.slot.shard, &s.gauge
	var done float64
	if sh.Side == list {
		done = float64(sh.Next.Index-g.from.Index) / float64(max(sh.End.Index-g.from.Index, 1))
	} else {
		points := within(s.job.plan.Points[sh.Side], string(g.from.Key), string(sh.End.Key))
		passed, _ := slices.BinarySearch(points, string(sh.Next.Key))
		low, high := g.first, g.last
		if passed > 0 {
			low = max(low, points[passed-1])
		}
		if passed < len(points) {
			high = min(high, points[passed])
		}
		done = float64(passed)
		if g.first != "" {
			done += between(low, high, string(sh.Next.Key))
		}
		done /= float64(len(points) + 1)
	}
	sh.Left = min(sh.Left, g.left*(1-done))
}
